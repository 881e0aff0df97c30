"""The cell-order kernel, top to bottom."""

import random
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

import torch

from quora_kernel.extras.cell_order.cleaning import Cleaner
from quora_kernel.extras.cell_order.encoding import CellEncoder, Cells
from quora_kernel.extras.cell_order.fitting import fit_ranker, order_by_rank, predict_ranks
from quora_kernel.extras.cell_order.network import CellRanker
from quora_kernel.extras.cell_order.notebooks import (
    Notebook,
    find_notebooks,
    read_notebook,
    write_orders,
)
from quora_kernel.extras.cell_order.settings import CellOrder
from quora_kernel.extras.pace import Pace, while_time_allows
from quora_kernel.runtime.clock import Clock
from quora_kernel.runtime.devices import allowed_cores, product_dtype
from quora_kernel.runtime.errors import KernelError
from quora_kernel.runtime.run import Run, start_run
from quora_kernel.runtime.workers import start_workers

# The most that the training notebooks may take of the time that is left.
READING_SHARE = 0.2
ENCODING_SHARE = 0.7
MOST_TRAINING_CELLS = 1500  # in a notebook; training's memory grows with the square
FEWEST_FOR_WORKERS = 200  # notebooks; fewer are cleaned in the time that a worker takes to start
# On a CPU the encoder is far slower than cleaning, and needs the cores.
MOST_WORKERS = {"cpu": 1, "cuda": 4}


def worker_count(notebooks: int, device: str) -> int:
    if notebooks < FEWEST_FOR_WORKERS:
        return 0
    return min(allowed_cores() - 1, MOST_WORKERS[torch.device(device).type])


def read_training(readers: Sequence[Callable[[], Notebook]], seed: int, run: Run) -> list[Notebook]:
    """In a random order, so that any first part is a fair sample."""
    until = time.monotonic() + READING_SHARE * run.clock.left()
    shuffled = random.Random(seed).sample(readers, len(readers))
    notebooks = [read() for read in while_time_allows(shuffled, until)]
    if len(notebooks) < len(readers):
        run.give_up(f"{len(notebooks):,} of {len(readers):,} notebooks read, to keep to the budget")
    fitting = [one for one in notebooks if 1 < len(one.order) <= MOST_TRAINING_CELLS]
    limits = f"2 to {MOST_TRAINING_CELLS:,} cells"
    if not fitting:
        raise KernelError(f"no training notebook has {limits}")
    if len(fitting) < len(notebooks):
        run.clock.log(
            f"training on the {len(fitting):,} of {len(notebooks):,} notebooks that have {limits}"
        )
    return fitting


def encode_test(notebooks: Sequence[Notebook], encoder: CellEncoder, clock: Clock) -> list[Cells]:
    """All of them are needed, so a run that can't encode them ends as soon as that is clear."""
    total = sum(len(one.cell_ids()) for one in notebooks)
    pace = Pace()
    encoded = []
    for some in encoder.encode(notebooks, clock, clock.deadline):
        encoded += some
        pace.done += sum(map(len, some))
        if pace.is_hopeless(total - pace.done, clock.deadline):
            break
    if len(encoded) < len(notebooks):
        raise KernelError(
            f"budget_seconds = {clock.budget_seconds:g} is too short: encoding the test notebooks "
            f"alone takes about {pace.seconds_for(total):,.0f} s on {encoder.encoder.device}"
        )
    return encoded


def encode_training(notebooks: Sequence[Notebook], encoder: CellEncoder, run: Run) -> list[Cells]:
    until = time.monotonic() + ENCODING_SHARE * run.clock.left()
    encoded = [cells for some in encoder.encode(notebooks, run.clock, until) for cells in some]
    if len(encoded) < len(notebooks):
        run.give_up(
            f"{len(encoded):,} of {len(notebooks):,} notebooks trained on, to keep to the budget"
        )
    return encoded


def train_ranker(
    train: Sequence[Cells], test: Sequence[Cells], recipe: CellOrder, run: Run
) -> tuple[CellRanker, int]:
    """The ranker, and the steps that it took."""
    torch.manual_seed(recipe.seed)
    device = run.devices[0]
    # A GPU's fp16 gradients would need scaling.
    dtype = product_dtype(recipe, device) if device == "cpu" else torch.float32
    ranker = CellRanker(train[0].vectors.shape[1], recipe, dtype).to(device)
    steps = fit_ranker(ranker, train, sum(map(len, test)), recipe, run.clock)
    planned = recipe.steps(len(train))
    if steps < planned:
        run.give_up(f"{steps:,} of {planned:,} steps taken, to keep to the budget")
    return ranker, steps


def run_cell_order(recipe: CellOrder, started: float | None = None) -> dict[str, Any]:
    """Train, write the submission, and return what run.json holds."""
    libraries = ("transformers", "beautifulsoup4", "markdown-it-py", "ftfy")
    with start_run(recipe, started, *libraries) as run:
        clock = run.clock
        device = run.devices[0]
        with ExitStack() as while_encoding:
            with clock.stage("load"):
                readers, test_files = find_notebooks(recipe.input, recipe.outside)
                if not Cleaner().fix_encoding:
                    clock.log("ftfy is not installed, so text in a broken encoding stays as it is")
                count = worker_count(len(readers) + len(test_files), device)
                workers = while_encoding.enter_context(start_workers(count))
                encoder = CellEncoder(recipe, device, product_dtype(recipe, device), workers)
                while_encoding.enter_context(encoder.encoder.loaded())
            with clock.stage("read"):
                test = [read_notebook(file) for file in test_files]
                train = read_training(readers, recipe.seed, run)
            with clock.stage("encode"):
                test_cells = encode_test(test, encoder, clock)
                train_cells = encode_training(train, encoder, run)
        with clock.stage("train"):
            ranker, steps = train_ranker(train_cells, test_cells, recipe, run)

        began = time.monotonic()  # not a stage, since those refuse to start after the deadline
        ranks = predict_ranks(ranker, test_cells)
        orders = {one.id: order_by_rank(one, own) for one, own in zip(test, ranks, strict=True)}
        write_orders(run.folder / "submission.csv", orders)
        clock.charge("predict", time.monotonic() - began)
        clock.log(f"wrote {run.folder / 'submission.csv'}")
        facts = {
            "train_rows": len(train_cells),
            "test_rows": len(test),
            "steps": steps,
            "translated": encoder.translated,
            "workers": count,
            "hardware": run.hardware(torch.get_num_threads()),
        }
        return run.write_record(facts)
