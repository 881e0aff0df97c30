"""Every layout against torch's own bidirectional RNNs, on packed sequences."""

import os
import subprocess
import sys

import pytest
import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from quora_kernel.engine.batch import Embedding, Window
from quora_kernel.engine.cpu.ragged import ragged_engine
from quora_kernel.engine.cpu.scan import rational_tanh
from quora_kernel.engine.cpu.simd import LANES, compiled, loop
from quora_kernel.engine.padded import padded_engine
from quora_kernel.models.gru import GRU_CELL
from quora_kernel.models.lstm import LSTM_CELL
from quora_kernel.models.recurrent import Recurrent
from quora_kernel.runtime.devices import cpu_has
from tests.support import ROOT

LAYOUTS = pytest.mark.parametrize("layout", ["ragged", "padded"])
STACKS = pytest.mark.parametrize(
    "cells", [[GRU_CELL], [LSTM_CELL, GRU_CELL]], ids=["gru", "lstm-into-gru"]
)
WEIGHTS = ("weight_ih_l0", "weight_hh_l0", "bias_ih_l0", "bias_hh_l0")
WIDTH = 20


def questions(rows):
    torch.manual_seed(rows)
    lengths = torch.randint(1, 61, (rows,)).sort(descending=True).values
    lengths[-1] = 1
    mask = torch.arange(int(lengths[0])) < lengths[:, None]
    return (
        torch.randn(50, WIDTH, requires_grad=True),
        torch.randint(1, 50, mask.shape) * mask,
        lengths,
    )


def lay_out(layout, table, ids, lengths):
    engine = ragged_engine if layout == "ragged" else padded_engine
    embedding = Embedding([table], torch.arange(len(table)), table.dtype)
    return engine([Window(ids, lengths, None)], embedding)[0]


def torch_states(layer, inputs, lengths):
    ahead, back = layer.directions
    rnn = type(ahead)(layer.width, layer.hidden, batch_first=True, bidirectional=True)
    weights = {name: getattr(ahead, name) for name in WEIGHTS}
    weights |= {f"{name}_reverse": getattr(back, name) for name in WEIGHTS}
    weights = {
        name: weight[:, : layer.width] if "weight_ih" in name else weight
        for name, weight in weights.items()
    }
    packed = pack_padded_sequence(inputs, lengths, batch_first=True)
    return pad_packed_sequence(
        torch.func.functional_call(rnn, weights, (packed,))[0], batch_first=True
    )[0]


def compare(cells, layout, rows, hidden, dtype=torch.float32):
    """Pairs of ours and torch's: the states, the pools, and every gradient of a loss on both."""
    table, ids, lengths = questions(rows)
    layers = nn.ModuleList(
        Recurrent(cell, 2 * hidden if depth else WIDTH, hidden) for depth, cell in enumerate(cells)
    )
    batch, states, expected = lay_out(layout, table.to(dtype), ids, lengths), None, table[ids]
    for layer in layers:
        states, expected = batch.read(layer, states), torch_states(layer, expected, lengths)
    own = [row[:length] for row, length in zip(expected, lengths, strict=True)]
    theirs = (
        expected,
        torch.stack([torch.cat([row.amax(0), row.mean(0), row[0], row[-1]]) for row in own]),
    )
    ours = batch.padded(states)[0], torch.cat(batch.pool(states), 1)
    probes = [torch.randn_like(output) / rows for output in theirs]
    results = []
    for outputs in (ours, theirs):
        loss = sum((output * probe).sum() for output, probe in zip(outputs, probes, strict=True))
        results.append([*outputs, *torch.autograd.grad(loss, [table, *layers.parameters()])])
    return zip(*results, strict=True)


@STACKS
@LAYOUTS
@pytest.mark.parametrize(("rows", "hidden"), [(1, 8), (2, 5), (37, 19), (70, 128)])
def test_outputs_and_gradients_equal_torchs(cells, layout, rows, hidden):
    for ours, theirs in compare(cells, layout, rows, hidden):
        torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=1e-4)


@STACKS
@pytest.mark.skipif(not cpu_has("avx512bf16"), reason="needs bf16 instructions")
def test_bf16_stays_close(cells):
    for ours, theirs in compare(cells, "ragged", 37, 32, torch.bfloat16):
        assert (ours - theirs).norm() < 0.06 * theirs.norm()


@LAYOUTS
def test_padded_vectors_and_ids_are_zero_past_each_end(layout):
    table, ids, lengths = questions(9)
    batch = lay_out(layout, table, ids, lengths)
    vectors, mask = batch.padded()
    assert mask.equal(ids > 0)
    assert vectors.equal(table[ids] * mask[..., None])
    assert batch.ids().equal(ids)


@LAYOUTS
def test_read_and_pool_take_padded_states_too(layout):
    table, ids, lengths = questions(9)
    batch, layer = lay_out(layout, table, ids, lengths), Recurrent(GRU_CELL, WIDTH, 8)
    with torch.no_grad():
        direct, roundabout = (
            batch.read(layer),
            batch.padded(batch.read(layer, batch.padded()[0]))[0],
        )
    torch.testing.assert_close(batch.pool(direct), batch.pool(roundabout))


def test_a_nan_stays_in_its_own_question():
    table, ids, lengths = questions(20)
    ids[3, 1] = 50
    batch = lay_out("ragged", torch.cat([table, torch.full((1, WIDTH), torch.nan)]), ids, lengths)
    pools = batch.pool(batch.read(Recurrent(GRU_CELL, WIDTH, 16)))
    assert [pool.isnan().any(1).nonzero().flatten().tolist() for pool in pools] == [[3]] * 4


def test_the_compiled_tanh_is_accurate_and_keeps_nan():
    @compiled
    def apply(points, results):
        for place in loop(points.shape[0], LANES):
            results[place] = rational_tanh(points[place])

    points = torch.cat(
        [torch.linspace(-20, 20, 4093), torch.tensor([torch.nan, torch.inf, -torch.inf])]
    )
    apply(points, results := torch.empty_like(points))
    torch.testing.assert_close(results, points.tanh(), atol=1e-6, rtol=0, equal_nan=True)


@pytest.mark.parametrize("limit", [{"ONEDNN_MAX_CPU_ISA": "AVX2"}, {"NUMBA_CPU_NAME": "generic"}])
def test_the_engine_is_right_on_an_older_cpu(limit):
    code = """
from tests.engine.test_layouts import *
torch.set_num_threads(1)
for ours, theirs in compare([GRU_CELL], "ragged", 37, 19):
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=1e-4)
print(LANES, cpu_has("avx512bf16"))
"""
    command = [sys.executable, "-c", code]
    printed = subprocess.check_output(command, cwd=ROOT, env=os.environ | limit, text=True)
    assert printed == "8 False\n"


def test_an_empty_text_reads_the_paddings_vector_on_both_engines():
    table, ids, lengths = questions(9)
    ids[-1] = 0
    ragged, padded = (lay_out(one, table, ids, lengths).padded()[0] for one in ("ragged", "padded"))
    assert ragged.equal(padded)
    assert ragged[-1, 0].equal(table[0])
