"""Google AI4Code: ordering a notebook's cells."""

from bisect import bisect
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from quora_kernel.extras.cell_order.notebooks import check_order, find_notebooks
from quora_kernel.extras.cell_order.settings import CellOrder
from quora_kernel.options.projection import Projection
from quora_kernel.runtime.errors import KernelError
from quora_kernel.runtime.inputs import find_model
from quora_kernel.runtime.tables import read_by_key
from quora_kernel.workbench.competition import Competition, Sample, cells_for
from quora_kernel.workbench.extras.conversion import write_notebooks
from quora_kernel.workbench.extras.samples import draw_sample, scaled_stages


def count_inversions(order: Sequence[str], truth: Sequence[str]) -> int:
    position = {cell: place for place, cell in enumerate(truth)}
    inversions = 0
    seen: list[int] = []
    for cell in order:
        place = bisect(seen, position[cell])
        inversions += len(seen) - place
        seen.insert(place, position[cell])
    return inversions


def kendall_tau(orders: Iterable[Sequence[str]], truths: Sequence[Sequence[str]]) -> float:
    """The competition's score: over all pairs of cells, not a mean over notebooks."""
    inversions = sum(count_inversions(*pair) for pair in zip(orders, truths, strict=True))
    ordered_pairs = sum(len(truth) * (len(truth) - 1) for truth in truths)
    return 1 - 4 * inversions / max(1, ordered_pairs)


def score_submission(submission: Path, solution: Path) -> dict[str, float]:
    known = read_by_key(solution, "id", "cell_order")
    rows = cells_for(list(known), submission, "id", "cell_order")
    orders = []
    truths = []
    for name, (line, (submitted,)) in zip(known, rows, strict=True):
        solution_line, (solved,) = known[name]
        truth = solved.split()
        order = submitted.split()
        check_order(truth, set(truth), f"{solution}, line {solution_line}, the order of {name}")
        check_order(order, truth, f"{submission}, line {line}, the order of {name}")
        truths.append(truth)
        orders.append(order)
    return {"kendall_tau": kendall_tau(orders, truths)}


def lay_out_sample(
    given_input: str, settings: Mapping[str, Any], rows: int, folder: Path, solution: Path
) -> Sample:
    recipe = CellOrder().changed(settings)
    readers, real_test = find_notebooks(given_input, recipe.outside)
    train, scored = draw_sample(readers, rows)
    if not train:
        raise KernelError("a dry run needs two notebooks: one to train on, and one to score")
    write_notebooks(folder, "train", [read() for read in train], folder / "train_orders.csv")
    write_notebooks(folder, "test", [read() for read in scored], solution)
    overrides = {
        "encoder": find_model(recipe.encoder, given_input),
        "translator": recipe.translator and find_model(recipe.translator, given_input),
        "outside": [],
        "cache": "",  # it would hide the encoding from the projection
    }
    return Sample(overrides, len(readers), len(real_test))


def project(
    record: Mapping[str, Any], train_rows: int, test_rows: int, budget_seconds: float
) -> Projection:
    notebooks = (train_rows + test_rows) / (record["train_rows"] + record["test_rows"])
    growth = {
        "read": notebooks,
        "encode": notebooks,
        "train": CellOrder().changed(record["settings"]).steps(train_rows) / record["steps"],
        "predict": test_rows / record["test_rows"],
    }
    return Projection(record, train_rows, test_rows, budget_seconds, scaled_stages(record, growth))


def attachments(recipe: CellOrder) -> dict[str, list[str]]:
    return {
        "model": [name for name in (recipe.encoder, recipe.translator) if name],
        "dataset": [f"the notebooks in {folder}" for folder in recipe.outside],
    }


ABOUT = """\
After the 14th place on the public leaderboard: a transformer reads the frozen vectors of all of a
notebook's cells, and gives each cell its rank."""
COMPETITION = Competition(
    title="Google AI4Code",
    slug="AI4Code",
    recipe=CellOrder(),
    columns=("cell_order",),
    entry=lambda recipe: "quora_kernel.extras.cell_order.pipeline.run_cell_order",
    sample_rows=200,
    lay_out_sample=lay_out_sample,
    score=score_submission,
    project=project,
    attachments=attachments,
    about=lambda recipe: ABOUT,
    method_modules=lambda recipe: {
        "quora_kernel.extras.cell_order.network": "The network",
        "quora_kernel.extras.cell_order.pipeline": "The pipeline",
    },
)
