"""Dropout for wide layers."""

import torch
from torch import Tensor, nn


class WideDropout(nn.Dropout):
    """Cuts four 16-bit draws from each random number, which on a CPU are most of dropout's cost."""

    def forward(self, inputs: Tensor) -> Tensor:
        if not (self.training and inputs.is_cpu and inputs.shape[-1] % 4 == 0):
            return super().forward(inputs)
        bits = torch.randint(-(2**63), 2**63 - 1, (*inputs.shape[:-1], inputs.shape[-1] // 4))
        kept = (bits.view(torch.int16).float() + (2**15 + 1 - round(self.p * 2**16))).clamp(0, 1)
        return inputs * (kept / (1 - self.p))
