"""Tries a method on made-up questions, so that a mistake shows in the first seconds and not in the score."""

import warnings
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from quora_kernel.data.hooks import clean_some, count_features
from quora_kernel.data.statistics import COUNT_COLUMNS
from quora_kernel.data.tokens import offsets_of
from quora_kernel.runtime.errors import KernelError
from quora_kernel.settings import Method, Recipe, RunSettings
from quora_kernel.training.batches import Dataset
from quora_kernel.training.classifiers import check_classifier
from quora_kernel.training.fit import engine_for
from quora_kernel.training.step import Model, loss_of

MIXES_QUESTIONS = (
    "a question's prediction depends on the other questions in its batch. What batch.read returns has no axis for "
    "questions on a CPU, so a plain nn.GRU, convolution or softmax runs across them. Give it batch.padded(states), "
    "with batch_first=True; or stack a Recurrent with batch.read(layer, states)"
)
SEES_PADDING = "a question's prediction depends on how far it is padded; batch.padded() gives a mask to prevent that"


def check_method(
    method: Method, width: int, engine: str, dtype: torch.dtype, device: str = "cpu"
) -> str:
    """Raises an error, or returns a warning or "". `width` is the embedding's."""
    if method.is_classifier():
        check_classifier(method.network)
        return ""
    counts = {"all": 92, "counts": COUNT_COLUMNS, "none": 0}[method.statistics]
    if method.features:
        counts += count_features(method.features, "Why is the sky blue?")
    generator, cap = (
        torch.Generator().manual_seed(0),
        max(method.train_length, method.predict_length),
    )
    lengths = np.array([cap, 11, 9, 8, 8, 6, 2, 1]).clip(max=cap)
    offsets, rows = torch.from_numpy(offsets_of(lengths)), torch.arange(len(lengths))
    vectors = torch.randn(int(lengths.sum()) + 1, width, generator=generator)
    statistics = torch.randn(len(lengths), counts or 1, generator=generator)
    arrays = {
        "tokens": torch.arange(1, len(vectors)),
        "offsets": offsets,
        "block": vectors,
        "statistics": statistics,
    }
    arrays, rows = {name: array.to(device) for name, array in arrays.items()}, rows.to(device)
    method = replace(method, statistics="all", synonym_rate=0)
    model = Model(Dataset(arrays, method, engine, dtype), seed=0, epoch_steps=1)

    def logits(dataset: Dataset, rows: Tensor) -> Tensor:
        result = model.network(dataset.batch(rows, int(lengths[rows[0]])))
        if getattr(result, "shape", None) != rows.shape:
            found = (
                f"the shape {tuple(result.shape)}"
                if isinstance(result, Tensor)
                else type(result).__name__
            )
            raise KernelError(
                f"the network must return a logit for each row, ({len(rows)},), and not {found}"
            )
        return result.float()  # type: ignore[no-any-return]

    loss = loss_of(logits(model.dataset, rows), (rows % 2).float(), method)
    if not (
        isinstance(loss, Tensor) and loss.dim() == 0 and loss.requires_grad and loss.isfinite()
    ):
        raise KernelError(
            f"the loss must be one finite number with a gradient, and not {loss!r:.80}"
        )
    loss.backward()
    if device != "cpu":  # the rest needs sums that come out the same each time
        return ""
    model.network.eval()
    with torch.no_grad():
        plain, before = (
            Dataset(arrays, method, "padded", torch.float32),
            logits(model.dataset, rows),
        )
        sees_padding = not torch.allclose(
            logits(plain, rows)[4:], logits(plain, rows[4:]), 1e-4, 1e-5
        )
        if not before.equal(logits(model.dataset, rows)):
            raise KernelError(
                "it predicts at random; F.dropout needs training=self.training, or use nn.Dropout"
            )
        # Every other question changes. No shape does, so the rest must come out the same even in bf16.
        changed = torch.from_numpy(np.repeat(rows.numpy() % 2 == 0, lengths))
        arrays["tokens"][changed], statistics[::2] = (
            arrays["tokens"][changed].roll(1),
            -3 * statistics[::2],
        )
        vectors[1:][changed] *= -3
        if not torch.allclose(before[1::2], logits(model.dataset, rows)[1::2], 1e-6, 1e-7):
            raise KernelError(MIXES_QUESTIONS)
    return SEES_PADDING if sees_padding else ""


def check_recipe(recipe: Recipe | Method, embedding_width: int = 668) -> None:
    """What a kernel checks before it trains, on both layouts and with no data. For a test of your own."""
    for method in [recipe] if isinstance(recipe, Method) else recipe.methods:
        if method.clean:
            clean_some(method.clean, ["Why is the sky blue?", "", "Caf\xe9 \u2019 42?"])
        with torch.random.fork_rng([]):
            remarks = {
                check_method(method, embedding_width, *engine_for(RunSettings(engine=one), "cpu"))
                for one in ("ragged", "padded")
            }
        for remark in filter(None, remarks):
            warnings.warn(f"in {method.name}, {remark}", stacklevel=2)
