import pytest
import torch
from torch import nn

from quora_kernel.engine import products
from quora_kernel.models.layers import Attention, ChannelDropout, Dense, WideDropout


@pytest.mark.parametrize("onednn", [hasattr(torch.ops.mkldnn, "_linear_pointwise"), False])
@pytest.mark.parametrize(
    ("shape", "bias"), [((1, 30), True), ((70, 30), False), ((3, 5, 30), True)]
)
def test_dense_equals_linear_with_or_without_onednn(shape, bias, onednn, monkeypatch):
    monkeypatch.setattr(products, "ONEDNN_FP32", onednn)
    dense, inputs = Dense(30, 40, bias), torch.randn(shape, requires_grad=True)
    outputs = dense(inputs), nn.functional.linear(inputs, dense.weight, dense.bias)
    torch.testing.assert_close(*outputs)
    gradients = (
        torch.autograd.grad(output.square().sum(), [inputs, *dense.parameters()])
        for output in outputs
    )
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)


def test_wide_dropout_drops_its_share_of_each_column_and_keeps_the_mean():
    torch.manual_seed(0)
    dropout, ones = WideDropout(0.25), torch.ones(50_000, 8)
    outputs = dropout(ones)
    assert outputs.unique().tolist() == pytest.approx([0, 4 / 3])
    assert (outputs == 0).float().mean(0).tolist() == pytest.approx([0.25] * 8, abs=0.01)
    assert dropout.eval()(ones).equal(ones)


def test_channel_dropout_draws_once_for_a_ragged_batch_and_by_question_for_a_padded_one():
    torch.manual_seed(0)
    ragged, padded = (ChannelDropout(0.5)(torch.ones(shape)) for shape in [(9, 40), (3, 9, 40)])
    assert ragged.unique().tolist() == [0, 2]
    assert (len(ragged.unique(dim=0)), len(padded.flatten(0, 1).unique(dim=0))) == (1, 3)


def test_attention_is_a_softmax_over_each_questions_own_tokens():
    attention, states, lengths = Attention(6), torch.randn(3, 5, 6, requires_grad=True), [5, 2, 1]
    ours = attention(states, torch.arange(5) < torch.tensor(lengths)[:, None])
    own = [row[:length] for row, length in zip(states, lengths, strict=True)]
    expected = torch.stack([(attention.score(row).softmax(0) * row).sum(0) for row in own])
    torch.testing.assert_close(ours, expected)
    gradients = (
        torch.autograd.grad(one.square().sum(), [states, *attention.parameters()])
        for one in (ours, expected)
    )
    torch.testing.assert_close(*gradients)
