import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from transformers import MPNetModel

from quora_kernel.extras.cell_order import pipeline
from quora_kernel.extras.cell_order.conversion import write_notebooks
from quora_kernel.extras.cell_order.encoding import CellEncoder, Cells
from quora_kernel.extras.cell_order.fitting import AUXILIARY_WEIGHT, fit_ranker, packs, predict_ranks, rank_loss
from quora_kernel.extras.cell_order.likeness import shared_meaning, shared_words, word_stems
from quora_kernel.extras.cell_order.network import CellBlock, CellRanker
from quora_kernel.extras.cell_order.notebooks import Notebook, check_order
from quora_kernel.extras.cell_order.ordering import order_by_rank
from quora_kernel.runtime.clock import Clock
from quora_kernel.runtime.errors import KernelError
from quora_kernel.workbench.api import load_recipe, run_recipe
from quora_kernel.workbench.dry_run import dry_run
from quora_kernel.workbench.kernel_files import build, kernel_source
from quora_kernel.workbench.scoring import score
from tests.support import column, record_in, run


def random_cells(size):
    return Cells(torch.randn(size, 16) / 4, torch.rand(size, 8), torch.rand(size, size), torch.rand(size, 5))


def test_batched_vectors_equal_the_encoder_on_one_cell(encoder):
    texts = ["title", "", "topica " * 9, "title", "title title end end " + "topicb " * 500 + "end title"]
    with encoder.loaded(2):
        vectors = encoder.sentence_vectors(texts, 12)
    whole = MPNetModel.from_pretrained(encoder.place)
    texts[-1] = "title title end end " + "topicb " * 4 + "end title"
    for text, ours in zip(texts, vectors, strict=True):
        mean = whole(**encoder.tokenizer(text, return_tensors="pt")).last_hidden_state[0].mean(0)
        torch.testing.assert_close(ours.float(), mean / mean.norm(), atol=1e-3, rtol=0)


def test_packs():
    assert [(pack.start, pack.stop) for pack in packs([9, 2, 3, 0, 1, 9], 5)] == [(0, 1), (1, 4), (4, 5), (5, 6)]
    assert list(packs([], 5)) == []


def test_the_loss_counts_places_and_only_the_ranks_that_apply():
    owners = torch.tensor([0, 0, 1, 1, 1, 1])
    targets = torch.zeros(6, 5)
    targets[:, 0] = torch.tensor([1 / 4, 3 / 4, 1 / 8, 3 / 8, 5 / 8, 7 / 8])
    targets[2:4, 3] = torch.tensor([1 / 4, 3 / 4])
    # From 0.5, the cells are 0.5, 0.5 and 1.5, 0.5, 0.5, 1.5 places off; the two listed ones are 0.5 off each.
    assert rank_loss(torch.full((6, 5), 0.5), targets, owners).item() == pytest.approx(5 + AUXILIARY_WEIGHT)


def test_a_cells_rank_depends_on_its_notebook_but_not_on_its_place_or_its_batch(recipe, device):
    torch.manual_seed(0)
    ranker = CellRanker(16, recipe, torch.float32).to(device)
    for parameter in ranker.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    one, other = random_cells(5), random_cells(9)

    def some_of(rows):
        return Cells(one.vectors[rows], one.features[rows], one.likeness[rows][:, rows], one.targets[rows])

    (alone,) = predict_ranks(ranker, [one])
    _, flipped, shorter = predict_ranks(ranker, [other, some_of([4, 3, 2, 1, 0]), some_of([0, 1, 2])])
    assert flipped[::-1] == pytest.approx(alone, abs=1e-4)
    assert shorter != pytest.approx(alone[:3], abs=1e-3)


@pytest.mark.parametrize("likeness", [True, False])
def test_likeness_counts_only_if_it_is_set(recipe, likeness):
    ranker, cells = CellRanker(16, recipe.changed({"likeness": likeness}), torch.float32), random_cells(6)
    ranks = [next(predict_ranks(ranker, [one])) for one in (cells, replace(cells, likeness=torch.eye(6)))]
    assert np.array_equal(*ranks) != likeness


def test_without_likeness_a_layer_is_torchs_own(recipe):
    ours = CellBlock(recipe, torch.float32)
    theirs = torch.nn.TransformerEncoderLayer(32, 2, 64, dropout=0, norm_first=True)
    theirs.self_attn.in_proj_weight, theirs.self_attn.in_proj_bias = ours.project.weight, ours.project.bias
    theirs.self_attn.out_proj, theirs.linear1, theirs.linear2 = ours.join, ours.feed_forward[0], ours.feed_forward[2]
    states, none = torch.randn(7, 32), torch.zeros(7, 7)
    torch.testing.assert_close(ours(states, none, none), theirs(states))


def test_likeness_finds_a_word_within_a_name_and_ignores_what_all_cells_share():
    assert word_stems("read_CSVFile(plotting2, Größe)") == ["read", "csv", "file", "plott", "2", "größe"]
    assert shared_words(["loadData()", "fit()", "Load the data"])[2].tolist()[1:] == pytest.approx([0, 1])
    assert shared_words(["loadData()", "fit()", "Load the data"])[2, 0] > 0.7
    assert shared_words(["", "?"]).tolist() == [[0, 0], [0, 0]]
    vectors = torch.tensor([[1.0, 1, 0], [1, -1, 0], [0, -1, 1], [0, 1, 1]])
    assert shared_meaning(vectors, 2)[2:, :2].flatten().tolist() == pytest.approx(
        [-1 / 1.04, 1 / 1.04, 1 / 1.04, -1 / 1.04]
    )


def test_code_keeps_its_order_whatever_is_predicted():
    notebook = Notebook("", dict.fromkeys("xyz", ""), dict.fromkeys("ab", ""))
    assert order_by_rank(notebook, np.array([0.9, 0.2, 0.2, 0.5, 0.1])) == list("bxyaz")


def test_the_generated_kernel_learns_in_a_dry_run(recipe, competition, tmp_path):
    result = dry_run(build(recipe, tmp_path), competition, train_rows=4000)
    assert result.scores["kendall_tau"] > 0.9
    assert result.projection.projected["train"] == pytest.approx(2 * result.projection.record["stage_seconds"]["train"])


def test_odd_notebooks_get_a_valid_order_with_only_kaggles_packages(recipe, competition, tmp_path):
    code = {f"c{number}": f"topica {number}" for number in range(600, 0, -1)}
    odd = [
        Notebook("no-markdown", {"b": "1", "a": "2"}, {}),
        Notebook("no-code", {}, {"a": "# title", "b": "end"}),
        Notebook("blank", {"a": "", "b": " "}, {"c": "", "d": "<br>\ud83d"}),
        Notebook("single", {}, {"a": "end"}),
        Notebook("nothing", {}, {}),
        Notebook("thousand", code, {f"m{number}": f"# {number % 90}. end" for number in range(400)}),
    ]
    folder = shutil.copytree(competition, tmp_path / "input", ignore=shutil.ignore_patterns("test"))
    write_notebooks(folder, "test", odd, tmp_path / "unused.csv")
    (tmp_path / "blocker").mkdir()
    (tmp_path / "blocker/ftfy.py").write_text("raise ImportError('not on Kaggle')")
    done = run(build(recipe, tmp_path), folder, "min_steps=0", cwd=tmp_path / "working")
    assert (done.returncode, done.stderr, "ftfy is not installed" in done.stdout) == (0, "", True)
    orders = dict(
        zip(*(column(tmp_path / "output/submission.csv", name) for name in ("id", "cell_order")), strict=True)
    )
    assert len(orders) == len(odd)
    for notebook in odd:
        check_order(order := orders[notebook.id].split(), notebook.cell_ids(), notebook.id)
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
    pipeline.run_cell_order(recipe.changed({"min_steps": 10**9, "budget_seconds": 6, "device": device}))
    record = record_in(tmp_path / "output")
    assert record["seconds"] < 6
    assert "of 120 notebooks trained on" in record["gave_up"][0]
    assert "of 1,000,000,000 steps taken" in record["gave_up"][1]
    assert score(tmp_path / "output/submission.csv", competition / "test_orders.csv")["kendall_tau"] > 0.5


def test_a_slow_first_step_and_a_large_test_set_do_not_end_training(recipe):
    notebooks = [random_cells(4)]
    ranker = CellRanker(16, recipe, torch.float32)
    assert fit_ranker(ranker, notebooks, 10**9, recipe.changed({"min_steps": 5}), Clock(600)) == 5


def test_slow_reading_gives_up_notebooks(recipe, monkeypatch):
    monkeypatch.setattr(pipeline, "READING_SHARE", 0)
    record = pipeline.run_cell_order(recipe.changed({"min_steps": 0}))
    assert record["gave_up"] == ["1 of 120 notebooks read, to keep to the budget"]


@pytest.fixture
def slow_encoder(encoder, recipe, monkeypatch):
    """Takes 20 cells a second, on a clock that nothing else moves."""
    now = [0.0]

    def encode_together(self, notebooks):
        now[0] += sum(len(one.code) for one in notebooks) / 20
        return [one.code for one in notebooks]

    monkeypatch.setattr(CellEncoder, "encode_together", encode_together)
    monkeypatch.setattr("time.monotonic", lambda: now[0])
    return CellEncoder(encoder, None, recipe)


def notebooks_of(*sizes):
    return [Notebook("", dict.fromkeys(range(size)), {}) for size in sizes]


def test_encoding_fills_its_time_and_no_more(slow_encoder):
    clock = Clock(600)
    assert sum(map(len, slow_encoder.encode(notebooks_of(*[10] * 500), clock, until=50))) == 99
    assert clock.elapsed() <= 50


def test_a_run_ends_early_only_if_it_cannot_encode_its_test_notebooks(slow_encoder):
    assert len(pipeline.encode_test(notebooks_of(0, 1300, *[12] * 177), slow_encoder, Clock(400))) == 179
    clock = Clock(7200)
    with pytest.raises(KernelError, match="encoding the test notebooks alone takes about 10,000 s"):
        pipeline.encode_test(notebooks_of(*[40] * 5000), slow_encoder, clock)
    assert clock.elapsed() < 100


def test_damaged_weights_get_one_line(recipe, competition, tmp_path):
    (shutil.copytree(competition / "tiny", tmp_path / "cut") / "model.safetensors").write_text(
        "version https://git-lfs"
    )
    with pytest.raises(KernelError, match=r"\Acan't load the encoder .*cut.*\Z"):
        pipeline.run_cell_order(recipe.changed({"encoder": str(tmp_path / "cut")}))


def test_each_kernel_holds_only_its_own_competition():
    sources = {name: kernel_source(load_recipe(name)) for name in ("stats-gru", "pronouns", "cell-order")}
    assert [name for name, source in sources.items() if "extras/cell_order/" in source] == ["cell-order"]
    assert "class Scan" not in sources["cell-order"]
