"""Tries a network on made-up texts, so that a mistake shows at once and not in the score."""

import re
import sys
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from quora_kernel.data.embedding import FileBlock, blocks_of
from quora_kernel.data.packing import offsets_of
from quora_kernel.data.statistics import COUNT_COLUMNS
from quora_kernel.data.texts import map_here
from quora_kernel.data.vector_files import read_width, vector_path
from quora_kernel.engine.batch import Engine
from quora_kernel.engine.cpu.ragged import ragged_engine
from quora_kernel.engine.padded import padded_engine
from quora_kernel.runtime.devices import product_dtype, torch_threads
from quora_kernel.runtime.errors import KernelError
from quora_kernel.runtime.workers import attempt, error_from
from quora_kernel.settings import Member, Method, Recipe, RunSettings
from quora_kernel.tasks.classification import Classification
from quora_kernel.training.dataset import Dataset, with_length_for
from quora_kernel.training.model import new_network
from quora_kernel.training.prediction import predict

MIXES_TEXTS = (
    "a prediction depends on the other questions in its batch. What batch.read returns has no "
    "axis for questions on a CPU, so a plain nn.GRU, convolution or softmax runs across them. "
    "Give it batch.padded(states), with batch_first=True; or stack a Recurrent by "
    "batch.read(layer, states)"
)
REMEDIES = {  # by the words of torch's own error
    "fail_on_recompile": "take torch.compile out: batches vary in shape, and a T4 can't run it",
    "size|shape|out of range": "if it needs a certain number of steps, or has a limit, set "
    "train_length and predict_length to that",
}
SAMPLE_TEXT = "Why is the sky blue?"


def made_up_arrays(method: Method, width: int) -> dict[str, Tensor]:
    """Eight texts, longest first. Each token is a word of its own."""
    usual = method.train_length
    longest = 3 * usual if method.predict_length == "auto" else max(method.predict_length, usual)
    offsets = offsets_of(np.r_[longest, np.minimum([usual, 11, 9, 8, 6, 2, 1], usual)])
    columns = {"all": 92, "counts": COUNT_COLUMNS, "none": 0}[method.statistics]
    if method.features:
        columns += len(map_here("features", method.features, [SAMPLE_TEXT])[0])
    return {
        "tokens": torch.arange(1, offsets[-1] + 1),
        "offsets": torch.from_numpy(offsets),
        "ids": torch.arange(offsets[-1] + 1),
        "block": torch.randn(offsets[-1] + 1, width),
        "features": torch.randn(8, columns or 1),
    }


def likely_tasks(method: Method, run: RunSettings) -> list[Classification]:
    """The data is not at hand, so the number of classes may be open."""
    if len(run.label_columns()) > 1 and method.takes_outputs():
        return [Classification(run, run.label_columns())]
    run = replace(run, label_column="target")
    may_have_many = run.metric != "f1" and method.takes_outputs()
    return [Classification(run, range(count)) for count in (2, 3)[: 1 + may_have_many]]


def try_network(
    method: Method, task: Classification, width: int, engine: Engine, dtype: torch.dtype
) -> None:
    torch.manual_seed(0)
    method = with_length_for(method, np.ones(1))
    arrays = made_up_arrays(method, width)
    rows = np.arange(8)
    dataset = Dataset(arrays, replace(method, statistics="none"), engine, dtype)
    network = new_network(Member(method, 0, 1, 0, 1), dataset.widths, task.outputs, dtype, "cpu")
    may_compile = "torch._dynamo" in sys.modules
    with torch.compiler.set_stance("fail_on_recompile") if may_compile else nullcontext():
        logits = network(dataset.training_batch(torch.arange(8), method.train_length))
    shape = (8, task.outputs) if task.outputs > 1 else (8,)
    if getattr(logits, "shape", None) not in (shape, (8, task.outputs)):
        found = tuple(logits.shape) if isinstance(logits, Tensor) else type(logits).__name__
        raise KernelError(f"the network must return a logit for each row, {shape}, and not {found}")
    labels = np.indices(shape if task.has_several else (8,)).sum(0) % 2
    criterion = method.loss or partial(task.loss, method=method)
    loss = criterion(logits.squeeze(-1).float(), task.as_tensor(labels))
    if not (torch.is_tensor(loss) and loss.dim() == 0 and loss.requires_grad and loss.isfinite()):
        raise KernelError(f"the loss must be one finite number with a gradient, not {loss!r:.80}")
    loss.backward()

    def predicted(rows: np.ndarray) -> Tensor:
        return predict([network.eval()], dataset, rows)[0]

    before = predicted(rows)
    if not before.equal(predicted(rows)):
        raise KernelError("it predicts at random; give F.dropout training=self.training")
    alone = torch.cat([predicted(rows[row : row + 1]) for row in rows])
    # Every other text changes. No shape does, so the rest must come out the same even in bf16.
    changed = torch.from_numpy(np.repeat(rows % 2 == 0, dataset.lengths))
    arrays["tokens"][changed] = arrays["tokens"][changed].roll(1)
    arrays["block"][1:][changed] *= -3
    arrays["features"][::2] *= -3
    if not torch.allclose(before[1::2], predicted(rows)[1::2], 1e-6, 1e-7):
        raise KernelError(MIXES_TEXTS)
    if dtype == torch.float32 and not torch.allclose(before, alone, 1e-4, 1e-5):
        raise KernelError("a prediction depends on the size of its batch")


def checked_method(method: Method, width: int, run: RunSettings) -> Method:
    """With fixed padding, if the network can only do with that."""
    if method.is_classifier():
        if not any(hasattr(method.network, one) for one in ("predict_proba", "decision_function")):
            raise KernelError(f"{method.name} needs predict_proba or decision_function")
        return method

    def try_engines(method: Method, task: Classification) -> None:
        if run.engine != "padded":
            try_network(method, task, width, ragged_engine, product_dtype(run, "cpu"))
        try_network(method, task, width, padded_engine, torch.float32)

    for task in likely_tasks(method, run):
        for candidate in (method, replace(method, fixed_padding=True)):
            with torch.random.fork_rng([]), torch_threads(1):
                _, failure = attempt(partial(try_engines, candidate, task))
            if not failure:
                return candidate
            message, calls = failure
    first_line = message.partition("\n")[0][:400]
    for words, remedy in REMEDIES.items():
        if calls and re.search(words, message):
            first_line += f"; {remedy}"
            break
    raise error_from((first_line, calls), f"{method.name} fails its check: ")


def embedding_width(method: Method, run: RunSettings) -> int:
    """The competition's files are 300 wide, and so is any that is not at hand taken to be."""
    width = method.fasttext_width + 4 * method.flags
    folder = Path(run.vectors or run.input).expanduser()
    for block in blocks_of(Member(method, 0, 1, 0, 1)).values():
        if isinstance(block, FileBlock):
            file = block.files[0]
            width += read_width(folder, file) if vector_path(folder, file).is_file() else 300
    return min(width, method.pca_width or width)


def has_own_code(method: Method) -> bool:
    is_ours = getattr(method.network, "__module__", "").startswith("quora_kernel.models.")
    return bool(method.loss) or not is_ours


def checked(recipe: Recipe) -> Recipe:
    """Before any build or run. Our own networks are known to be sound."""
    methods = []
    for method in recipe.methods:
        if has_own_code(method):
            method = checked_method(method, embedding_width(method, recipe.run), recipe.run)
        methods.append(method)
    return replace(recipe, methods=methods)


def check_recipe(recipe: Recipe | Method, embedding_width: int = 668) -> None:
    """What a build checks, on both engines and with no data. For a test of your own."""
    for method in [recipe] if isinstance(recipe, Method) else recipe.methods:
        if method.clean:
            map_here("clean", method.clean, [SAMPLE_TEXT, "", "Caf\xe9 \u2019 42?"])
        checked_method(method, embedding_width, getattr(recipe, "run", RunSettings()))
