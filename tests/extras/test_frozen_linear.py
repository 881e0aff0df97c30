import pytest
import torch
from torch import nn

from quora_kernel.extras import frozen_linear
from quora_kernel.extras.frozen_linear import Int8Linear, PackedLinear, quickest_linear

pytestmark = [
    pytest.mark.skipif(
        quickest_linear("cpu", torch.float32, False) is None, reason="needs an x86 CPU"
    ),
    pytest.mark.usefixtures("no_gradients"),
]


@pytest.fixture
def no_gradients():
    with torch.no_grad():
        yield


@pytest.mark.parametrize("bias", [True, False])
def test_8_bits_stay_close_on_later_batches_despite_outlier_columns(bias):
    torch.manual_seed(0)
    linear = nn.Linear(96, 40, bias)
    first, later = torch.randn(2, 3, 25, 96)
    for batch in (first, later):
        batch[..., 0] *= 100  # a wide column, and one far from zero
        batch[..., 1] += 60
    linear.weight[:, 0] /= 100
    ours = Int8Linear(linear)
    ours(first)
    assert (ours(later) - linear(later)).std() < 0.05 * linear(later).std((0, 1)).mean()
    assert ours(later.bfloat16()).dtype == torch.bfloat16


def test_a_constant_first_batch_gives_numbers():
    linear = nn.Linear(8, 8)
    torch.testing.assert_close(
        Int8Linear(linear)(torch.ones(3, 8)), linear(torch.ones(3, 8)), atol=0.01, rtol=0.01
    )


def test_a_private_name_that_torch_drops_costs_only_speed(monkeypatch):
    monkeypatch.setattr(frozen_linear, "cpu_has", lambda feature: True)
    assert quickest_linear("cpu", torch.float32, int8=True) is Int8Linear
    monkeypatch.delattr(torch, "_int_mm")
    assert quickest_linear("cpu", torch.float32, int8=True) is PackedLinear
    monkeypatch.setattr(torch.ops, "mkldnn", object())
    assert quickest_linear("cpu", torch.float32, int8=True) is None
