import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from quora_kernel.engine.stacked import quantile_batches
from quora_kernel.training.batches import Dataset, batch_cap, draw_batches

from quora_kernel.workbench.catalogue import load_recipe

LENGTHS = st.lists(st.integers(1, 90), min_size=2, max_size=70).map(np.array)


def method(**settings):
    return load_recipe(settings=settings).methods[0]


@given(LENGTHS, st.integers(1, 20), st.sampled_from(["random", "sorted"]))
def test_an_epoch_has_every_row_once_and_each_batch_the_longest_first(lengths, steps, order):
    batches = draw_batches(
        np.arange(len(lengths)), lengths, steps, method(batches=order), np.random.default_rng(0)
    )
    assert sorted(np.concatenate(batches)) == list(range(len(lengths)))
    assert all(lengths[batch].tolist() == sorted(lengths[batch], reverse=True) for batch in batches)


@given(LENGTHS, st.integers(1, 2))
def test_quantile_batches_fit_one_shape_without_filler_rows(lengths, steps):
    rows = np.stack(
        quantile_batches(
            np.arange(len(lengths)), lengths, steps, method(), np.random.default_rng(0)
        )
    )
    assert len(np.unique(rows)) == rows.size > len(lengths) - steps
    assert (lengths[rows].min(0)[:-1] >= lengths[rows].max(0)[1:]).all()


def test_batches_are_random_unless_sorted_and_differ_by_seed():
    def draw(seed, **settings):
        return draw_batches(
            np.arange(1000), np.arange(1000), 4, method(**settings), np.random.default_rng(seed)
        )

    assert all(400 < batch.mean() < 600 for batch in draw(0))
    assert set(draw(0)[0]) != set(draw(1)[0])
    assert [np.ptp(batch) for batch in draw(0, batches="sorted")] == [249] * 4


def test_the_percentile_cap():
    # Of 21 lengths, the 95th percentile is the 20th. Of 11 it lies halfway between the last two.
    assert batch_cap(np.array([*range(1, 21), 400]), method(length_percentile=95)) == 20
    assert batch_cap(np.array([*range(1, 11), 15]), method(length_percentile=95)) == 13


def dataset(neighbours=None, **settings):
    """Of three questions: the ids 1 to 7, none, and 8 and 9."""
    arrays = {
        "tokens": torch.arange(1, 10),
        "offsets": torch.tensor([0, 7, 7, 9]),
        "synonyms": neighbours,
    }
    return Dataset(arrays, method(statistics="none", **settings), "padded", torch.float32)


@pytest.mark.parametrize(
    ("keep", "kept"), [("end", [4, 5, 6, 7]), ("start", [1, 2, 3, 4]), ("both", [1, 2, 6, 7])]
)
def test_a_long_question_keeps_its_end_start_or_both(keep, kept):
    ids, lengths = dataset(keep=keep).window(torch.arange(3), cap=4, steps=4, training=False)
    assert ids.tolist() == [kept, [0, 0, 0, 0], [8, 9, 0, 0]]
    assert lengths.tolist() == [4, 1, 2]


def test_synonyms_are_swapped_in_at_their_rate_in_training_only():
    torch.manual_seed(0)
    swapping = dataset(torch.arange(10)[:, None] * torch.tensor([10, 100]), synonym_rate=0.2)
    rows = torch.full((5000,), 2)
    values, counts = swapping.window(rows, 3, 3, training=True)[0][:, 0].unique(return_counts=True)
    assert values.tolist() == [8, 80, 800]
    assert (counts / 5000).tolist() == pytest.approx([0.8, 0.1, 0.1], abs=0.02)
    assert swapping.window(rows, 3, 3, training=False)[0].unique().tolist() == [0, 8, 9]
