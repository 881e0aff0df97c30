"""The pronoun kernel, top to bottom."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import torch

from quora_kernel.extras.encoders import Encoder
from quora_kernel.extras.pronouns.blending import log_loss, tune_blend
from quora_kernel.extras.pronouns.fitting import Examples, fit_outer_fold, split_rows
from quora_kernel.extras.pronouns.linguistics import candidate_features
from quora_kernel.extras.pronouns.mentions import layer_numbers, mention_vectors
from quora_kernel.extras.pronouns.names import versions_of
from quora_kernel.extras.pronouns.passages import CLASSES, Passage, corrected, read_gap
from quora_kernel.extras.pronouns.settings import Pronouns
from quora_kernel.runtime.clock import Clock
from quora_kernel.runtime.devices import product_dtype
from quora_kernel.runtime.errors import KernelError
from quora_kernel.runtime.inputs import find_model
from quora_kernel.runtime.output import write_csv
from quora_kernel.runtime.run import start_run

CAUTION = 1.1  # on estimates from what has been timed


def encode_passages(passages: Sequence[Passage], encoder: Encoder, recipe: Pronouns, clock: Clock) -> torch.Tensor:
    done = count(1)
    with clock.stage("encode"), clock.progress("encoding", len(passages)) as show:

        def on_passage() -> None:
            clock.check()
            show(next(done))

        return mention_vectors(passages, encoder, recipe.layers, recipe.max_tokens, on_passage)


def encode_examples(
    passages: Sequence[Passage], encoder: Encoder, recipe: Pronouns, clock: Clock, gave_up: list[str]
) -> Examples:
    """The passages as they are come first, and show whether there is time for the other versions."""
    places = {passage: place for place, passage in enumerate(dict.fromkeys(passages))}
    originals = len(places)
    versions = torch.tensor([
        [places.setdefault(one, len(places)) for one in (versions_of(passage) if recipe.augment else [passage])]
        for passage in passages
    ])  # fmt: skip
    began = time.monotonic()
    with encoder.loaded(max(layer_numbers(recipe.layers, encoder))):
        clock.charge("load", (loaded := time.monotonic()) - began)
        vectors = encode_passages(list(places)[:originals], encoder, recipe, clock)
        if renamed := list(places)[originals:]:
            if CAUTION * (time.monotonic() - loaded) * len(renamed) / originals < clock.left():
                vectors = torch.cat([vectors, encode_passages(renamed, encoder, recipe, clock)])
            else:
                gave_up.append(f"{encoder.place} goes without other names, to keep to the budget")
                versions = versions[:, :1].expand_as(versions)
    features = [[candidate_features(passage, candidate) for candidate in (1, 2)] for passage in passages]
    tensors = versions, torch.tensor(features), torch.tensor([passage.label for passage in passages])
    return Examples(*(tensor.to(encoder.device) for tensor in (vectors, *tensors)))


def fit_encoder(examples: Examples, training_rows: int, recipe: Pronouns, clock: Clock) -> Iterator[np.ndarray]:
    """After each outer fold, (heads, versions, rows, classes): out of fold, or NaN so far; then the test rows."""
    test = np.arange(training_rows, len(examples.versions))
    total, counts = (
        np.zeros((2, examples.versions.shape[1], len(examples.versions), 3)),
        np.zeros(len(examples.versions)),
    )
    for fold, (rest, held) in enumerate(split_rows(np.arange(training_rows), recipe.outer_folds)):
        began, wanted = time.monotonic(), np.concatenate([held, test])
        torch.manual_seed(recipe.seed + fold)
        total[:, :, wanted] += fit_outer_fold(examples, rest, wanted, recipe, clock)
        counts[wanted] += 1
        clock.charge("train", time.monotonic() - began)
        yield total / np.where(counts, counts, np.nan)[:, None]
        if CAUTION * (time.monotonic() - began) > clock.left():
            return


def submit(predictions: np.ndarray, train: list[Passage], test: list[Passage], path: Path) -> dict[str, Any]:
    """Tune the blend on the rows that have been predicted out of fold, and write the submission."""
    known = np.flatnonzero(np.isfinite(predictions[..., : len(train), :]).all((0, 1, 2, 4)))
    labels = np.array([train[row].label for row in known])
    blend = tune_blend(labels, predictions[..., known, :])
    columns = dict(zip(CLASSES, blend.apply(predictions[..., len(train) :, :]).T.round(6).tolist(), strict=True))
    write_csv(path, {"ID": [passage.id for passage in test], **columns})
    return {"blend": asdict(blend), "out_of_fold_log_loss": log_loss(labels, blend.apply(predictions[..., known, :]))}


def run_pronouns(recipe: Pronouns, started: float | None = None) -> dict[str, Any]:
    """Train, write the submission, and return what run.json holds."""
    with start_run(recipe, started, "transformers") as run:
        clock, gave_up = run.clock, run.gave_up
        with clock.stage("read"):
            train, test = read_gap(recipe.input)
            if recipe.corrections:
                train = list(corrected(train, Path(recipe.corrections).expanduser()))
            if len(train) < 2 * max(recipe.outer_folds, recipe.inner_folds):
                raise KernelError(f"{len(train)} training rows, besides those to predict, are too few for the folds")
            encoders = [
                Encoder(find_model(name, recipe.input), run.devices[0], product_dtype(recipe, run.devices[0]))
                for name in recipe.encoders
            ]
            for encoder in encoders:
                layer_numbers(recipe.layers, encoder)

        finished: list[np.ndarray] = []
        seconds, tuning = 0.0, {}
        for encoder in encoders:
            if CAUTION * seconds > clock.left():
                gave_up.append(f"{encoder.place} not started, to keep to the budget")
                continue
            began = time.monotonic()
            try:
                examples = encode_examples(train + test, encoder, recipe, clock, gave_up)
            except (KernelError, RuntimeError, MemoryError) as error:  # out of time or of memory
                if not finished:
                    raise
                gave_up.append(f"{encoder.place} left out: {error}")
                continue
            for folds, predictions in enumerate(fit_encoder(examples, len(train), recipe, clock), 1):
                if folds == recipe.outer_folds or not finished:
                    tuning = submit(np.stack([*finished, predictions]), train, test, run.folder / "submission.csv")
                    clock.log(
                        f"{encoder.place}, fold {folds}: log loss {tuning['out_of_fold_log_loss']:.4f} out of fold"
                    )
            if folds == recipe.outer_folds:
                finished.append(predictions)
            else:
                gave_up.append(f"{encoder.place} stopped after {folds} of its folds, to keep to the budget")
            seconds = time.monotonic() - began

        clock.log("; ".join([f"wrote {run.folder / 'submission.csv'}", *run.gave_up]))
        return run.write_record(
            {"hardware": run.hardware(torch.get_num_threads())}
            | {**tuning, "encoders_finished": len(finished), "train_rows": len(train), "test_rows": len(test)}
        )
