"""The cell-order kernel, top to bottom."""

import random
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

import torch

from quora_kernel.extras.cell_order.encoding import CellEncoder, Cells
from quora_kernel.extras.cell_order.fitting import fit_ranker, predict_ranks
from quora_kernel.extras.cell_order.network import CellRanker
from quora_kernel.extras.cell_order.notebooks import Notebook, find_notebooks, read_notebook, write_orders
from quora_kernel.extras.cell_order.ordering import order_by_rank
from quora_kernel.extras.cell_order.settings import CellOrder
from quora_kernel.runtime.clock import Clock
from quora_kernel.runtime.devices import product_dtype
from quora_kernel.runtime.errors import KernelError
from quora_kernel.runtime.run import Run, start_run

# The most that the training notebooks may take of the time that is left.
READING_SHARE, ENCODING_SHARE = 0.2, 0.7
MOST_TRAINING_CELLS = 1500  # in a notebook; training's memory grows with the square
PACE_KNOWN_AFTER = 60  # seconds


def read_training(readers: Sequence[Callable[[], Notebook]], seed: int, run: Run) -> list[Notebook]:
    """In a random order, so that any first part is a fair sample."""
    until = time.monotonic() + READING_SHARE * run.clock.left()
    notebooks: list[Notebook] = []
    for read in random.Random(seed).sample(readers, len(readers)):
        if notebooks and time.monotonic() > until:
            run.gave_up.append(f"{len(notebooks):,} of {len(readers):,} notebooks read, to keep to the budget")
            break
        notebooks.append(read())
    fitting = [one for one in notebooks if 1 < len(one.order) <= MOST_TRAINING_CELLS]
    limits = f"2 to {MOST_TRAINING_CELLS:,} cells"
    if not fitting:
        raise KernelError(f"no training notebook has {limits}")
    if len(fitting) < len(notebooks):
        run.clock.log(f"training on the {len(fitting):,} of {len(notebooks):,} notebooks that have {limits}")
    return fitting


def encode_test(notebooks: Sequence[Notebook], encoder: CellEncoder, clock: Clock) -> list[Cells]:
    """All of them are needed, so a run that can't encode them ends as soon as that is clear."""
    began, encoded, done, total = time.monotonic(), [], 0, sum(len(one.cell_ids()) for one in notebooks)
    for some in encoder.encode(notebooks, clock, clock.deadline):
        encoded += some
        spent, done = time.monotonic() - began, done + sum(map(len, some))
        needed = spent * total / max(1, done)
        if spent > PACE_KNOWN_AFTER and needed - spent > clock.left():
            break
    if len(encoded) < len(notebooks):
        raise KernelError(
            f"budget_seconds = {clock.budget_seconds:g} is too short: "
            f"encoding the test notebooks alone takes about {needed:,.0f} s on {encoder.encoder.device}"
        )
    return encoded


def encode_training(notebooks: Sequence[Notebook], encoder: CellEncoder, run: Run) -> list[Cells]:
    until = time.monotonic() + ENCODING_SHARE * run.clock.left()
    encoded = [cells for some in encoder.encode(notebooks, run.clock, until) for cells in some]
    if len(encoded) < len(notebooks):
        run.gave_up.append(f"{len(encoded):,} of {len(notebooks):,} notebooks trained on, to keep to the budget")
    return encoded


def run_cell_order(recipe: CellOrder, started: float | None = None) -> dict[str, Any]:
    """Train, write the submission, and return what run.json holds."""
    with start_run(recipe, started, "transformers", "beautifulsoup4", "markdown-it-py", "ftfy") as run:
        clock = run.clock
        with ExitStack() as weights:
            with clock.stage("load"):
                readers, test_files = find_notebooks(recipe.input, recipe.outside)
                cell_encoder = CellEncoder.open(recipe, run.devices[0], product_dtype(recipe, run.devices[0]))
                encoder = cell_encoder.encoder
                weights.enter_context(encoder.loaded(encoder.config.num_hidden_layers))
                if not cell_encoder.cleaner.fix_encoding:
                    clock.log("ftfy is not installed, so text in a broken encoding stays as it is")
            with clock.stage("read"):
                test, train = list(map(read_notebook, test_files)), read_training(readers, recipe.seed, run)
            with clock.stage("encode"):
                test_cells = encode_test(test, cell_encoder, clock)
                train_cells = encode_training(train, cell_encoder, run)

        with clock.stage("train"):
            torch.manual_seed(recipe.seed)
            dtype = (
                product_dtype(recipe, run.devices[0]) if run.devices[0] == "cpu" else torch.float32
            )  # fp16 gradients would need scaling
            ranker = CellRanker(encoder.config.hidden_size, recipe, dtype).to(run.devices[0])
            steps = fit_ranker(ranker, train_cells, sum(map(len, test_cells)), recipe, clock)
            if steps < (planned := recipe.steps(len(train_cells))):
                run.gave_up.append(f"{steps:,} of {planned:,} steps taken, to keep to the budget")
        began = time.monotonic()
        ranks = predict_ranks(ranker, test_cells)
        write_orders(
            run.folder / "submission.csv",
            {one.id: order_by_rank(one, own) for one, own in zip(test, ranks, strict=True)},
        )
        clock.charge("predict", time.monotonic() - began)
        facts = {"train_rows": len(train_cells), "test_rows": len(test), "steps": steps}
        clock.log("; ".join([f"wrote {run.folder / 'submission.csv'}", *run.gave_up]))
        return run.write_record(
            {"hardware": run.hardware(torch.get_num_threads())} | facts | {"translated": cell_encoder.translated}
        )
