"""The pronoun kernel, top to bottom."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from quora_kernel.extras.encoders import Encoder
from quora_kernel.extras.pace import Pace, while_time_allows
from quora_kernel.extras.pronouns.blending import pronoun_log_loss, tune_blend
from quora_kernel.extras.pronouns.fitting import Examples, fit_folds
from quora_kernel.extras.pronouns.heads import AttentionScorer, MentionMlp, SpanPairScorer
from quora_kernel.extras.pronouns.linguistics import candidate_features
from quora_kernel.extras.pronouns.mentions import MentionReader, layer_numbers
from quora_kernel.extras.pronouns.names import versions_of
from quora_kernel.extras.pronouns.passages import CLASSES, Passage, read_gap
from quora_kernel.extras.pronouns.settings import Pronouns
from quora_kernel.runtime.clock import Clock
from quora_kernel.runtime.devices import product_dtype
from quora_kernel.runtime.errors import KernelError
from quora_kernel.runtime.output import write_csv
from quora_kernel.runtime.run import Run, start_run


class PassageTable:
    """All that is the same for every encoder."""

    def __init__(self, rows: Sequence[Passage], augment: bool) -> None:
        places = {row: place for place, row in enumerate(rows)}
        versions = [versions_of(row) if augment else [row] for row in rows]
        self.versions = torch.tensor(
            [[places.setdefault(one, len(places)) for one in own] for own in versions]
        )
        self.passages = list(places)  # the rows as they are, then their distinct other versions
        self.features = torch.tensor(
            [[candidate_features(row, name) for name in (1, 2)] for row in rows]
        )
        self.labels = torch.tensor([row.label for row in rows])


def fill_rows(reader: MentionReader, missing: Sequence[int], originals: int, clock: Clock) -> bool:
    """The first `originals` rows are needed. Returns whether there was time for the rest too."""
    pace = Pace()
    tokens = reader.tokens(missing)
    with clock.progress("encoding", len(missing)) as show:

        def encode(numbers: list[int]) -> Iterator[int]:
            """Yields the tokens left after each batch."""
            for batch in reader.encode(numbers):
                pace.done += reader.tokens(batch)
                show(len(missing) * pace.done // tokens)
                yield tokens - pace.done

        for _ in encode([row for row in missing if row < originals]):
            clock.check()
        renamed = [row for row in missing if row >= originals]
        if not renamed:
            return True
        if not pace.fits(tokens - pace.done, clock.deadline):
            return False
        return not any(pace.is_hopeless(left, clock.deadline) for left in encode(renamed))


def encode_table(
    table: PassageTable, encoder: Encoder, recipe: Pronouns, run: Run
) -> dict[type[nn.Module], Examples]:
    """Each model, with what it reads."""
    versions = table.versions
    clock = run.clock
    with clock.stage("align"):
        reader = MentionReader(table.passages, encoder, recipe)
        missing = reader.fill_from_cache()
    if missing:
        with ExitStack() as weights:
            with clock.stage("load"):
                weights.enter_context(reader.loaded())
            with clock.stage("encode"):
                if not fill_rows(reader, missing, len(versions), clock):
                    run.give_up(f"{encoder.place} goes without other names, to keep to the budget")
                    versions = versions[:, :1].expand_as(versions)
    vectors, attention = reader.vectors_and_attention(encoder.device)
    models: dict[type[nn.Module], torch.Tensor] = {SpanPairScorer: vectors, MentionMlp: vectors}
    if recipe.attention:
        models[AttentionScorer] = attention
    shared = [tensor.to(encoder.device) for tensor in (versions, table.features, table.labels)]
    return {kind: Examples(encoded, *shared) for kind, encoded in models.items()}


def submit(
    predictions: np.ndarray, train: list[Passage], test: list[Passage], path: Path
) -> dict[str, Any]:
    """Tune the blend on the rows that have been predicted out of fold, and write the submission."""
    for_train, for_test = np.split(predictions, [len(train)], axis=3)
    known = np.flatnonzero(np.isfinite(for_train).all((0, 1, 2, 4)))
    labels = np.array([train[row].label for row in known])
    out_of_fold = for_train[..., known, :]
    blend = tune_blend(labels, out_of_fold)
    probabilities = blend.apply(for_test).round(6)
    columns = dict(zip(CLASSES, probabilities.T.tolist(), strict=True))
    write_csv(path, {"ID": [passage.id for passage in test], **columns})
    return {
        "blend": asdict(blend),
        "out_of_fold_log_loss": pronoun_log_loss(labels, blend.apply(out_of_fold)),
    }


def fit_and_submit(
    train: list[Passage], test: list[Passage], encoders: list[Encoder], recipe: Pronouns, run: Run
) -> dict[str, Any]:
    """There is a submission from the first fold on. A later encoder joins with all its folds."""
    with run.clock.stage("features"):
        table = PassageTable(train + test, recipe.augment)
    finished: list[np.ndarray] = []
    tuning: dict[str, Any] = {}
    waiting = list(encoders)
    for encoder in while_time_allows(encoders, run.clock.deadline):
        waiting.remove(encoder)
        try:
            models = encode_table(table, encoder, recipe, run)
        except (KernelError, RuntimeError, MemoryError) as error:  # out of time or of memory
            if not tuning:
                raise
            run.give_up(f"{encoder.place} left out: {error}")
            continue
        for folds, predictions in enumerate(fit_folds(models, len(train), recipe, run.clock), 1):
            if folds == recipe.outer_folds or not finished:
                so_far = np.stack([*finished, predictions])
                tuning = submit(so_far, train, test, run.folder / "submission.csv")
                loss = tuning["out_of_fold_log_loss"]
                run.clock.log(f"{encoder.place}, fold {folds}: log loss {loss:.4f} out of fold")
        del models  # gigabytes, which the next encoder needs
        if folds == recipe.outer_folds:
            finished.append(predictions)
        else:
            run.give_up(
                f"{encoder.place} stopped after {folds} of its folds, to keep to the budget"
            )
    for encoder in waiting:
        run.give_up(f"{encoder.place} not started, to keep to the budget")
    return {**tuning, "encoders_finished": len(finished)}


def run_pronouns(recipe: Pronouns, started: float | None = None) -> dict[str, Any]:
    """Train, write the submission, and return what run.json holds."""
    with start_run(recipe, started, "transformers") as run:
        with run.clock.stage("read"):
            train, test = read_gap(recipe.input, recipe.corrections)
            if len(train) < 2 * max(recipe.outer_folds, recipe.inner_folds):
                raise KernelError(
                    f"{len(train)} training rows, besides those to predict, "
                    "are too few for the folds"
                )
            device = run.devices[0]
            int8 = recipe.int8 and recipe.precision != "fp32"
            dtype = product_dtype(recipe, device)
            encoders = [
                Encoder(name, device, dtype, recipe.input, int8) for name in recipe.encoders
            ]
            for encoder in encoders:
                layer_numbers(recipe.layers, encoder)
        facts = fit_and_submit(train, test, encoders, recipe, run)
        run.clock.log(f"wrote {run.folder / 'submission.csv'}")
        facts |= {
            "train_rows": len(train),
            "test_rows": len(test),
            "hardware": run.hardware(torch.get_num_threads()),
            "encoder_arithmetic": encoders[0].arithmetic(),
        }
        return run.write_record(facts)
