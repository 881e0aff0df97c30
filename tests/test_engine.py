"""Every layout against torch's own bidirectional RNNs, on packed sequences."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from quora_kernel.engine.fusing import tanh
from quora_kernel.engine.layouts import PaddedBatch, RaggedBatch, StaticBatch
from quora_kernel.engine.packing import Packing
from quora_kernel.engine.products import Dense
from quora_kernel.models.gru import GRU_CELL
from quora_kernel.models.layers import WideDropout
from quora_kernel.models.lstm import LSTM_CELL
from quora_kernel.models.recurrent import Recurrent

CELLS = pytest.mark.parametrize("cell", [GRU_CELL, LSTM_CELL], ids=["gru", "lstm"])
WEIGHTS = ("weight_ih_l0", "weight_hh_l0", "bias_ih_l0", "bias_hh_l0")
WIDTH = 20


def lay_out(layout, table, ids, lengths):
    """A batch, and where in its states each (row, step) lies."""
    if layout == "padded":
        return PaddedBatch(table[ids], lengths, None), lambda states: states
    room = lengths + (layout == "static") * 2  # the static layout has filler
    packing = Packing(room.clamp(max=ids.shape[1]).numpy(), torch.device("cpu"))
    kind = RaggedBatch if layout == "ragged" else StaticBatch
    return kind(packing, table, ids[packing.row, packing.step], lengths, None), lambda states: states[packing.grid()]


def reference(recurrent, table, ids, lengths):
    ahead, back = recurrent.directions
    rnn = type(ahead)(WIDTH, ahead.hidden_size, batch_first=True, bidirectional=True)
    weights = {name: getattr(ahead, name) for name in WEIGHTS}
    weights |= {f"{name}_reverse": getattr(back, name) for name in WEIGHTS}
    packed = pack_padded_sequence(table[ids], lengths, batch_first=True)
    states = pad_packed_sequence(torch.func.functional_call(rnn, weights, (packed,))[0], batch_first=True)[0]
    own = [row[:length] for row, length in zip(states, lengths, strict=True)]
    return states, torch.stack([torch.cat([row.amax(0), row.mean(0), row[0], row[-1]]) for row in own])


def compare(cell, layout, rows, hidden, dtype=torch.float32):
    """Pairs of ours and torch's: the states, the pools, and every gradient of a loss on both."""
    torch.manual_seed(rows)
    lengths = torch.randint(1, 61, (rows,)).sort(descending=True).values
    lengths[-1] = 1
    ids = torch.randint(0, 50, (rows, int(lengths[0])))
    table = torch.randn(50, WIDTH, requires_grad=True)
    recurrent = Recurrent(cell, WIDTH, hidden)
    real = (torch.arange(ids.shape[1]) < lengths[:, None])[..., None]

    batch, unpack = lay_out(layout, table.to(dtype), ids, lengths)
    states = batch.read(recurrent)
    ours = unpack(states).float() * real, torch.cat(batch.pool(states), 1)
    theirs = reference(recurrent, table, ids, lengths)
    probes = [torch.randn_like(output) / rows for output in theirs]
    results = []
    for outputs in (ours, theirs):
        loss = sum((output * probe).sum() for output, probe in zip(outputs, probes, strict=True))
        results.append([*outputs, *torch.autograd.grad(loss, [table, *recurrent.parameters()])])
    return zip(*results, strict=True)


@CELLS
@pytest.mark.parametrize("layout", ["ragged", "static", "padded"])
@pytest.mark.parametrize(("rows", "hidden"), [(1, 8), (2, 5), (37, 19), (130, 128)])
def test_outputs_and_gradients_equal_torchs(cell, layout, rows, hidden):
    for ours, theirs in compare(cell, layout, rows, hidden):
        torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=1e-4)


@CELLS
def test_bf16_stays_close(cell):
    for ours, theirs in compare(cell, "ragged", 37, 32, torch.bfloat16):
        assert (ours - theirs).norm() < 0.05 * theirs.norm()


def test_rational_tanh_is_accurate_and_keeps_nan():
    points = np.linspace(-20, 20, 4001, dtype=np.float32)
    assert np.abs([tanh.py_func(point) for point in points] - np.tanh(points.astype(float))).max() < 1e-6
    assert np.isnan(tanh.py_func(np.float32("nan")))


@pytest.mark.parametrize("shape", [(1, 30), (70, 30), (3, 5, 30)])
def test_dense_equals_linear(shape):
    dense, inputs = Dense(30, 40), torch.randn(shape, requires_grad=True)
    outputs = dense(inputs), nn.functional.linear(inputs, dense.weight, dense.bias)
    torch.testing.assert_close(*outputs)
    gradients = (torch.autograd.grad(output.square().sum(), [inputs, *dense.parameters()]) for output in outputs)
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)


def test_wide_dropout_drops_its_share_of_each_column_and_keeps_the_mean():
    torch.manual_seed(0)
    dropout, ones = WideDropout(0.25), torch.ones(50_000, 8)
    outputs = dropout(ones)
    assert outputs.unique().tolist() == pytest.approx([0, 4 / 3])
    assert (outputs == 0).float().mean(0).tolist() == pytest.approx([0.25] * 8, abs=0.01)
    assert dropout.eval()(ones).equal(ones)
