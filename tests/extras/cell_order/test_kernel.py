import shutil
from concurrent.futures import Future
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from transformers import MPNetModel

from quora_kernel.extras.cell_order import pipeline
from quora_kernel.extras.cell_order.encoding import CellEncoder, Cells, shared_meaning
from quora_kernel.extras.cell_order.fitting import (
    AUXILIARY_WEIGHT,
    fit_ranker,
    order_by_rank,
    packs,
    predict_ranks,
    rank_loss,
)
from quora_kernel.extras.cell_order.network import CellBlock, CellRanker
from quora_kernel.extras.cell_order.notebooks import Notebook, check_order
from quora_kernel.extras.cell_order.preparation import prepared_ahead, shared_words, word_stems
from quora_kernel.runtime.clock import Clock
from quora_kernel.runtime.errors import KernelError
from quora_kernel.runtime.workers import start_workers
from quora_kernel.workbench.catalogue import run_recipe
from quora_kernel.workbench.extras.cell_order import COMPETITION
from quora_kernel.workbench.extras.conversion import write_notebooks
from quora_kernel.workbench.scoring import score
from tests.extras.whole_runs import LAYOUTS, run_as_on_kaggle, run_on_sample
from tests.support import column, record_in


def random_cells(size):
    return Cells(
        torch.randn(size, 16) / 4, torch.rand(size, 8), torch.rand(size, size), torch.rand(size, 5)
    )


def test_batched_vectors_equal_the_encoder_on_one_cell(encoder):
    texts = [
        "title",
        "",
        "topica " * 9,
        "title",
        "title title end end " + "topicb " * 500 + "end title",
    ]
    with encoder.loaded():
        vectors = encoder.sentence_vectors(texts, 12)
    whole = MPNetModel.from_pretrained(encoder.place)
    texts[-1] = "title title end end " + "topicb " * 4 + "end title"
    for text, ours in zip(texts, vectors, strict=True):
        mean = whole(**encoder.tokenizer(text, return_tensors="pt")).last_hidden_state[0].mean(0)
        torch.testing.assert_close(ours.float(), mean / mean.norm(), atol=1e-3, rtol=0)


def test_packs():
    runs = [(pack.start, pack.stop) for pack in packs([9, 2, 3, 0, 1, 9], 5)]
    assert runs == [(0, 1), (1, 4), (4, 5), (5, 6)]
    assert list(packs([], 5)) == []


def test_the_loss_counts_places_and_only_the_ranks_that_apply():
    owners = torch.tensor([0, 0, 1, 1, 1, 1])
    targets = torch.zeros(6, 5)
    targets[:, 0] = torch.tensor([1 / 4, 3 / 4, 1 / 8, 3 / 8, 5 / 8, 7 / 8])
    targets[2:4, 3] = torch.tensor([1 / 4, 3 / 4])
    # The cells are 0.5, 0.5 and 1.5, 0.5, 0.5, 1.5 places off; the two listed ones, 0.5 each.
    loss = rank_loss(torch.full((6, 5), 0.5), targets, owners)
    assert loss.item() == pytest.approx(5 + AUXILIARY_WEIGHT)


def test_a_cells_rank_depends_on_its_notebook_but_not_on_its_place_or_its_batch(recipe, device):
    torch.manual_seed(0)
    ranker = CellRanker(16, recipe, torch.float32).to(device)
    for parameter in ranker.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    one = random_cells(5)
    other = random_cells(9)

    def some_of(rows):
        return Cells(
            one.vectors[rows], one.features[rows], one.likeness[rows][:, rows], one.targets[rows]
        )

    (alone,) = predict_ranks(ranker, [one])
    _, flipped, shorter = predict_ranks(
        ranker, [other, some_of([4, 3, 2, 1, 0]), some_of([0, 1, 2])]
    )
    assert flipped[::-1] == pytest.approx(alone, abs=1e-4)
    assert shorter != pytest.approx(alone[:3], abs=1e-3)


def test_likeness_changes_the_ranks_and_without_it_none_is_used(recipe):
    ranker = CellRanker(16, recipe, torch.float32)
    cells = random_cells(6)
    variants = (cells, replace(cells, likeness=None), replace(cells, likeness=torch.zeros(6, 6)))
    alike, off, zeros = (next(predict_ranks(ranker, [one])).tolist() for one in variants)
    assert alike != off == zeros


def encode_all(recipe, notebooks, on_batch=lambda size: None):
    cells = CellEncoder(recipe, "cpu", torch.float32)
    with cells.encoder.loaded():
        cells.encoder.model.register_forward_hook(
            lambda model, inputs, output: on_batch(len(output[0]))
        )
        return [one for some in cells.encode(notebooks, Clock(), Clock().deadline) for one in some]


ORDERED = [
    Notebook("", {"a": "topica"}, {"b": f"# end {number}"}, ("b", "a")) for number in range(100)
]


@pytest.mark.parametrize("likeness", [True, False])
def test_likeness_and_targets_are_made_only_where_they_are_used(recipe, likeness):
    known, unknown = encode_all(
        recipe.changed({"likeness": likeness}), [ORDERED[0], replace(ORDERED[0], order=())]
    )
    assert (known.targets[:, 0].tolist(), unknown.targets) == ([0.75, 0.25], None)
    assert (known.likeness is not None) == likeness


def test_the_cache_spares_the_encoder_the_notebooks_that_it_has_seen(recipe, tmp_path):
    recipe = recipe.changed({"cache": str(tmp_path / "cache")})
    encoded = []
    first, second = (encode_all(recipe, ORDERED[:count], encoded.append) for count in (2, 3))
    assert encoded == [3, 2]  # distinct texts
    assert torch.equal(first[1].vectors, second[1].vectors)


def test_workers_get_jobs_ahead_of_the_reader_and_their_death_costs_nothing():
    submitted = []
    dead = Future()
    dead.set_result((None, ("its worker died", [])))
    ahead = prepared_ahead(
        ORDERED, 64, True, [SimpleNamespace(submit=lambda job: submitted.append(job) or dead)]
    )
    assert (next(ahead).texts, len(submitted)) == (["topica", "end 0"], 4)
    assert [one.texts[1] for one in ahead] == [f"end {number}" for number in range(1, 100)]


def test_a_worker_prepares_what_this_process_would(monkeypatch):
    expected = list(prepared_ahead(ORDERED, 64, True, []))
    # Now only a worker can clean.
    monkeypatch.setattr("quora_kernel.extras.cell_order.preparation.Cleaner", None)
    with start_workers(1) as workers:
        np.testing.assert_equal(list(prepared_ahead(ORDERED, 64, True, workers)), expected)


def test_without_likeness_a_layer_is_torchs_own(recipe):
    ours = CellBlock(recipe, torch.float32)
    theirs = torch.nn.TransformerEncoderLayer(32, 2, 64, dropout=0, norm_first=True)
    theirs.self_attn.in_proj_weight = ours.project.weight
    theirs.self_attn.in_proj_bias = ours.project.bias
    theirs.self_attn.out_proj = ours.join
    theirs.linear1, _, theirs.linear2 = ours.feed_forward
    states = torch.randn(7, 32)
    none = torch.zeros(7, 7)
    torch.testing.assert_close(ours(states, none, none), theirs(states))


def test_likeness_finds_a_word_within_a_name_and_ignores_what_all_cells_share():
    stems = word_stems("read_CSVFile(plotting2, Größe)")
    assert stems == ["read", "csv", "file", "plott", "2", "größe"]
    cosines = shared_words(["loadData()", "fit()", "Load the data"])
    assert cosines[2, 1:].tolist() == pytest.approx([0, 1])
    assert cosines[2, 0] > 0.7
    assert shared_words(["", "?"]).tolist() == [[0, 0], [0, 0]]
    vectors = torch.tensor([[1.0, 1, 0], [1, -1, 0], [0, -1, 1], [0, 1, 1]])
    assert shared_meaning(vectors, 2)[2:, :2].flatten().tolist() == pytest.approx(
        [-1 / 1.04, 1 / 1.04, 1 / 1.04, -1 / 1.04]
    )


def test_code_keeps_its_order_whatever_is_predicted():
    notebook = Notebook("", dict.fromkeys("xyz", ""), dict.fromkeys("ab", ""))
    assert order_by_rank(notebook, np.array([0.9, 0.2, 0.2, 0.5, 0.1])) == list("bxyaz")


def test_it_learns_from_a_dry_runs_sample_and_training_is_scaled_by_its_steps(
    recipe, competition, tmp_path
):
    _, scores, record = run_on_sample(recipe, competition, tmp_path)
    assert scores["kendall_tau"] > 0.9
    projected = COMPETITION.project(record, 4000, 20, 60).projected
    assert projected["train"] == pytest.approx(2 * record["stage_seconds"]["train"])


def test_it_says_what_to_attach(recipe):
    needed = COMPETITION.attachments(recipe.changed({"translator": "a/b", "outside": ["mine"]}))
    assert needed == {"model": ["someone/tiny", "a/b"], "dataset": ["the notebooks in mine"]}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_odd_notebooks_get_a_valid_order_from_kaggles_folders_and_packages(
    recipe, competition, tmp_path, monkeypatch, layout
):
    code = {f"c{number}": f"topica {number}" for number in range(600, 0, -1)}
    odd = [
        Notebook("no-markdown", {"b": "1", "a": "2"}, {}),
        Notebook("no-code", {}, {"a": "# title", "b": "end"}),
        Notebook("blank", {"a": "", "b": " "}, {"c": "", "d": "<br>\ud83d"}),
        Notebook("single", {}, {"a": "end"}),
        Notebook("nothing", {}, {}),
        Notebook(
            "thousand", code, {f"m{number}": f"# {number % 90}. end" for number in range(400)}
        ),
    ]
    write_notebooks(tmp_path, "test", odd, tmp_path / "unused.csv")
    (tmp_path / "blocker").mkdir()
    (tmp_path / "blocker/ftfy.py").write_text("raise ImportError('not on Kaggle')")
    files = {
        "competition": [*competition.glob("train*"), tmp_path / "test"],
        "model": competition.glob("tiny/*"),
    }
    working = run_as_on_kaggle(
        recipe.changed({"min_steps": 0}), layout, files, tmp_path, monkeypatch
    )
    assert record_in(working)["settings"]["budget_seconds"] == 9 * 3600
    submission = working / "submission.csv"
    orders = dict(zip(column(submission, "id"), column(submission, "cell_order"), strict=True))
    assert len(orders) == len(odd)
    for notebook in odd:
        order = orders[notebook.id].split()
        check_order(order, notebook.cell_ids(), notebook.id)
        assert [cell for cell in order if cell in notebook.code] == list(notebook.code)


def test_a_seed_repeats_its_run_through_the_api(recipe, tmp_path):
    def submitted(seed):
        run_recipe(recipe.changed({"min_steps": 0, "seed": seed, "device": "cpu"}))
        return (tmp_path / "output/submission.csv").read_text()

    assert submitted(1) == submitted(1) != submitted(2)


def test_a_short_budget_gives_up_notebooks_and_steps_and_still_learns(
    recipe, competition, tmp_path, monkeypatch, device
):
    monkeypatch.setattr(pipeline, "ENCODING_SHARE", 0)
    monkeypatch.setattr("quora_kernel.extras.cell_order.encoding.FIRST_CELLS", 700)
    pipeline.run_cell_order(
        recipe.changed({"min_steps": 10**9, "budget_seconds": 3, "device": device})
    )
    record = record_in(tmp_path / "output")
    assert "of 120 notebooks trained on" in record["gave_up"][0]
    assert "of 1,000,000,000 steps taken" in record["gave_up"][1]
    scores = score(tmp_path / "output/submission.csv", competition / "test_orders.csv")
    assert scores["kendall_tau"] > 0.5


def test_a_slow_first_step_and_a_large_test_set_do_not_end_training(recipe):
    notebooks = [random_cells(4)]
    ranker = CellRanker(16, recipe, torch.float32)
    assert fit_ranker(ranker, notebooks, 10**9, recipe.changed({"min_steps": 5}), Clock(600)) == 5


def test_slow_reading_gives_up_notebooks(recipe, monkeypatch):
    monkeypatch.setattr(pipeline, "READING_SHARE", 0)
    record = pipeline.run_cell_order(recipe.changed({"min_steps": 0}))
    assert record["gave_up"] == ["1 of 120 notebooks read, to keep to the budget"]


@pytest.fixture
def slow_encoder(recipe, monkeypatch):
    """Takes 20 cells a second, on a clock that nothing else moves."""
    now = [0.0]
    encoder = CellEncoder(recipe.changed({"likeness": False}), "cpu", torch.float32)

    def vectors_of(notebooks):
        now[0] += sum(map(len, notebooks)) / 20
        return [torch.zeros(len(texts), 1) for texts in notebooks]

    encoder.vectors_of = vectors_of
    monkeypatch.setattr("time.monotonic", lambda: now[0])
    return encoder


def notebooks_of(*sizes):
    return [Notebook("", dict.fromkeys(range(size), ""), {}) for size in sizes]


def test_encoding_fills_its_time_and_no_more(slow_encoder):
    clock = Clock(600)
    assert sum(map(len, slow_encoder.encode(notebooks_of(*[10] * 500), clock, until=50))) == 99
    assert clock.elapsed() <= 50


def test_a_run_ends_early_only_if_it_cannot_encode_its_test_notebooks(slow_encoder):
    uneven = notebooks_of(0, 1300, *[12] * 177)
    assert len(pipeline.encode_test(uneven, slow_encoder, Clock(400))) == 179
    clock = Clock(7200)
    with pytest.raises(KernelError, match="encoding the test notebooks alone takes about 10,000 s"):
        pipeline.encode_test(notebooks_of(*[40] * 5000), slow_encoder, clock)
    assert clock.elapsed() < 100


def test_damaged_weights_get_one_line(recipe, competition, tmp_path):
    shutil.copytree(competition / "tiny", tmp_path / "cut")
    (tmp_path / "cut/model.safetensors").write_text("version https://git-lfs")
    with pytest.raises(KernelError, match=r"\Acan't load the encoder .*cut.*\Z"):
        pipeline.run_cell_order(recipe.changed({"encoder": str(tmp_path / "cut")}))
