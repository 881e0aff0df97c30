"""Training the ranker within the time left, and ordering cells with it."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from quora_kernel.extras.cell_order.encoding import Cells
from quora_kernel.extras.cell_order.network import CellPack, CellRanker
from quora_kernel.extras.cell_order.notebooks import Notebook
from quora_kernel.extras.cell_order.settings import CellOrder
from quora_kernel.extras.pace import Pace
from quora_kernel.runtime.clock import Clock
from quora_kernel.runtime.errors import KernelError

CELLS_IN_A_PASS = {"cpu": 256, "cuda": 1024}  # attention costs the square of this
AUXILIARY_WEIGHT = 0.25
WARM_UP = 0.05  # of the run


def packs(sizes: Iterable[int], limit: int) -> Iterator[slice]:
    """Runs of neighbours whose sizes add up to at most `limit`, unless one alone is larger."""
    start = end = total = 0
    for size in sizes:
        if total + size > limit and end > start:
            yield slice(start, end)
            start = end
            total = 0
        end += 1
        total += size
    if end > start:
        yield slice(start, end)


def rank_loss(ranks: Tensor, targets: Tensor, owners: Tensor) -> Tensor:
    """The errors in places, not in shares, so that a long notebook weighs as in the score."""
    applies = (targets > 0).float()
    group_sizes = torch.zeros_like(applies).index_add_(0, owners, applies)[owners]
    errors = ((ranks - targets).abs() * group_sizes * applies).sum(0)
    return errors[0] + AUXILIARY_WEIGHT * errors[1:].sum()


def notebook_batches(notebooks: Sequence[Cells], size: int) -> Iterator[list[Cells]]:
    while True:
        for batch in torch.randperm(len(notebooks)).split(size):
            yield [notebooks[index] for index in batch.tolist()]


def backpropagate(ranker: CellRanker, batch: Sequence[Cells]) -> None:
    """Adds up the gradient of the batch's loss, a pack at a time."""
    device = next(ranker.parameters()).device
    for part in packs(map(len, batch), CELLS_IN_A_PASS[device.type]):
        pack = CellPack.of(batch[part], device)
        targets = torch.cat([one.targets for one in batch[part] if one.targets is not None])
        loss = rank_loss(ranker(pack), targets.to(device), pack.owners) / len(batch)
        loss.backward()


def fit_ranker(
    ranker: CellRanker, notebooks: Sequence[Cells], test_cells: int, recipe: CellOrder, clock: Clock
) -> int:
    """Returns the steps taken. Where the clock is ahead of them, the schedule follows the clock."""
    steps = recipe.steps(len(notebooks))
    optimizer = torch.optim.AdamW(ranker.parameters(), weight_decay=0.1, fused=True)
    batches = notebook_batches(notebooks, recipe.batch_size)
    pace = Pace()
    most_kept_back = clock.left() / 4  # the first steps may be very slow
    ranker.train()
    with clock.progress("training", steps * recipe.batch_size) as show:
        for step in range(steps):
            done = (step + 0.5) / steps
            if step:
                # Prediction is reckoned at training's pace, which leaves time to spare.
                left = clock.left() - min(pace.seconds_for(test_cells), most_kept_back)
                if left <= 0:
                    return step
                done = max(done, pace.spent() / (pace.spent() + left))
            share_of_peak = min(done / WARM_UP, (1 - done) / (1 - WARM_UP))
            optimizer.param_groups[0]["lr"] = recipe.learning_rate * share_of_peak

            batch = next(batches)
            optimizer.zero_grad()
            backpropagate(ranker, batch)
            nn.utils.clip_grad_norm_(ranker.parameters(), 1, foreach=True)
            optimizer.step()
            pace.done += sum(map(len, batch))
            show((step + 1) * recipe.batch_size)
    return steps


@torch.no_grad()
def predict_ranks(ranker: CellRanker, notebooks: Sequence[Cells]) -> Iterator[np.ndarray]:
    ranker.eval()
    device = next(ranker.parameters()).device
    for part in packs(map(len, notebooks), CELLS_IN_A_PASS[device.type]):
        ranks = ranker(CellPack.of(notebooks[part], device))[:, 0].cpu()
        if not ranks.isfinite().all():
            raise KernelError(
                "the predicted ranks are not numbers; "
                "try a lower learning_rate, or precision = fp32"
            )
        sizes = [len(one) for one in notebooks[part]]
        yield from (own.numpy() for own in ranks.split(sizes))


def order_by_rank(notebook: Notebook, ranks: np.ndarray) -> list[str]:
    """The code cells take their predicted ranks in ascending order, and so stay as given."""
    code = len(notebook.code)
    cells = notebook.cell_ids()
    ranks = np.concatenate([np.sort(ranks[:code]), ranks[code:]])
    return [cells[index] for index in np.argsort(ranks, kind="stable")]
