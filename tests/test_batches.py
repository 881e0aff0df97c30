import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from quora_kernel.data.embedding import blocks_of, neighbours_of
from quora_kernel.training.batches import batch_cap, quantile_plan, random_plan
from quora_kernel.training.dataset import Dataset, DeviceArrays
from quora_kernel.workbench.catalogue import load_recipe

LENGTHS = st.lists(st.integers(1, 90), min_size=2, max_size=70).map(np.array)


def method(**settings):
    return load_recipe(settings=settings).methods[0]


@given(LENGTHS, st.integers(2, 20))
def test_a_random_plan_has_every_row_once_and_no_batch_of_one(lengths, size):
    plan = random_plan(np.arange(len(lengths)), lengths, method(batch_size=size), np.random.default_rng(0))
    assert sorted(np.concatenate(plan.batches)) == list(range(len(lengths)))
    for batch, cap in zip(plan.batches, plan.caps, strict=True):
        assert 2 <= len(batch) <= size + 1
        assert lengths[batch].tolist() == sorted(lengths[batch], reverse=True)
        assert cap == min(lengths[batch].max(), 55)


@given(LENGTHS, st.integers(2, 20))
def test_a_quantile_plan_fits_one_shape_without_filler_rows(lengths, size):
    plan = quantile_plan(np.arange(len(lengths)), lengths, method(batch_size=size), np.random.default_rng(0))
    rows = np.stack(plan.batches)
    assert len(np.unique(rows)) == rows.size > len(lengths) - size
    assert (lengths[rows].min(0)[:-1] >= lengths[rows].max(0)[1:]).all()


def test_batches_are_not_sorted_by_length_and_differ_by_seed():
    lengths = np.arange(1, 1001)
    first, second = (random_plan(np.arange(1000), lengths, method(), np.random.default_rng(seed)) for seed in (0, 1))
    assert all(400 < lengths[batch].mean() < 600 for batch in first.batches[:3])
    assert set(first.batches[0]) != set(second.batches[0])


def test_the_percentile_cap():
    # Of 21 lengths, the 95th percentile is the 20th. Of 11 it lies halfway between the last two.
    assert batch_cap(np.array([*range(1, 21), 400]), method(length_percentile=95)) == 20
    assert batch_cap(np.array([*range(1, 11), 15]), method(length_percentile=95)) == 13


def dataset(neighbours=None, **settings):
    """Of three questions: the ids 1 to 7, none, and 8 and 9."""
    member = load_recipe(settings={"statistics": "none", **settings}).members()[0]
    arrays = {("tokens", 0): np.arange(1, 10, dtype=np.int32), ("offsets", 0): np.array([0, 7, 7, 9])}
    arrays |= dict.fromkeys(blocks_of(member), np.zeros((10, 1), np.float16)) | {neighbours_of(member): neighbours}
    return Dataset(DeviceArrays(arrays, "cpu"), member, torch.float32)


@pytest.mark.parametrize(("keep", "kept"), [("end", [4, 5, 6, 7]), ("start", [1, 2, 3, 4]), ("both", [1, 2, 6, 7])])
def test_a_long_question_keeps_its_end_start_or_both(keep, kept):
    ids, lengths = dataset(keep=keep).window(torch.arange(3), cap=4, steps=4, augment=False)
    assert ids.tolist() == [kept, [0, 0, 0, 0], [8, 9, 0, 0]]
    assert lengths.tolist() == [4, 1, 2]


def test_synonyms_are_swapped_in_at_their_rate_in_training_only():
    torch.manual_seed(0)
    swapping = dataset(np.arange(10, dtype=np.int32)[:, None] * np.array([10, 100], np.int32), synonym_rate=0.2)
    rows = torch.full((5000,), 2)
    values, counts = swapping.window(rows, 3, 3, augment=True)[0][:, 0].unique(return_counts=True)
    assert values.tolist() == [8, 80, 800]
    assert (counts / 5000).tolist() == pytest.approx([0.8, 0.1, 0.1], abs=0.02)
    assert swapping.window(rows, 3, 3, augment=False)[0].unique().tolist() == [0, 8, 9]
