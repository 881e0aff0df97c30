from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from quora_kernel.data.packing import offsets_of
from quora_kernel.engine.padded import padded_engine
from quora_kernel.options.synonyms import swap_synonyms
from quora_kernel.training.dataset import Dataset, with_length_for
from quora_kernel.workbench.catalogue import load_recipe

LENGTHS = st.lists(st.integers(1, 90), min_size=2, max_size=70).map(np.array)


def method(**settings):
    return load_recipe(settings=settings).methods[0]


def dataset(lengths=(7, 0, 2), **settings):
    """The tokens count up from 1, through all the texts."""
    arrays = {
        "tokens": torch.arange(1, sum(lengths) + 1),
        "offsets": torch.from_numpy(offsets_of(lengths)),
        "ids": None,
    }
    own = method(statistics="none", train_length=55, **settings)
    return Dataset(arrays, own, padded_engine, torch.float32)


def draw(lengths, steps, seed=0, **settings):
    rng = np.random.default_rng(seed)
    return dataset(lengths, **settings).draw(np.arange(len(lengths)), steps, rng)


@given(LENGTHS, st.integers(1, 20), st.sampled_from(["random", "sorted"]))
def test_an_epoch_has_every_row_once_and_each_batch_the_longest_first(lengths, steps, order):
    batches = [rows.numpy() for rows, _ in draw(lengths, min(steps, len(lengths)), batches=order)]
    assert sorted(np.concatenate(batches)) == list(range(len(lengths)))
    assert all(lengths[batch].tolist() == sorted(lengths[batch], reverse=True) for batch in batches)


def test_batches_are_random_unless_sorted_and_differ_by_seed():
    def batches(seed, **settings):
        return [rows.numpy() for rows, _ in draw(np.arange(1, 1001), 4, seed, **settings)]

    assert all(400 < batch.mean() < 600 for batch in batches(0))
    assert set(batches(0)[0]) != set(batches(1)[0])
    assert [np.ptp(batch) for batch in batches(0, batches="sorted")] == [249] * 4


def test_the_percentile_cap():
    # Of 21 lengths, the 95th percentile is the 20th. Of 11 it lies halfway between the last two.
    assert draw([*range(1, 21), 400], 1, length_percentile=95)[0][1] == 20
    assert draw([*range(1, 11), 15], 1, length_percentile=95)[0][1] == 13


@pytest.mark.parametrize(
    ("usual", "setting", "expected"),
    [
        (20, "auto", (55, "end")),
        (200, "auto", (200, "end")),
        (3000, "auto", (1000, "both")),
        (200, 30, (30, "end")),
    ],
)
def test_the_training_length_fits_99_in_100_texts_unless_it_is_given(usual, setting, expected):
    lengths = np.array([usual] * 995 + [5000] * 5)
    fitted = with_length_for(method(train_length=setting), lengths)
    assert (fitted.train_length, fitted.keep) == expected


@pytest.mark.parametrize(
    ("keep", "kept"), [("end", [4, 5, 6, 7]), ("start", [1, 2, 3, 4]), ("both", [1, 2, 6, 7])]
)
def test_a_long_question_keeps_its_end_start_or_both(keep, kept):
    ids, lengths, _ = dataset().window(torch.arange(3), 4, keep)
    assert ids.tolist() == [kept, [0, 0, 0, 0], [8, 9, 0, 0]]
    assert lengths.tolist() == [4, 1, 2]


def test_synonyms_are_swapped_in_at_their_rate_in_training_only():
    torch.manual_seed(0)
    swapping = dataset()
    neighbours = torch.arange(10)[:, None] * torch.tensor([10, 100])
    swapping.augment = partial(swap_synonyms, neighbours, 0.2)
    rows = torch.full((5000,), 2)
    values, counts = swapping.training_batch(rows, 3).tokens[:, 0].unique(return_counts=True)
    assert values.tolist() == [8, 80, 800]
    assert (counts / 5000).tolist() == pytest.approx([0.8, 0.1, 0.1], abs=0.02)
    assert swapping.window(rows, 3, "end").tokens.unique().tolist() == [0, 8, 9]
