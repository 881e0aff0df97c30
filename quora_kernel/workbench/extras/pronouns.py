"""Gendered Pronoun Resolution."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from quora_kernel.extras.pronouns.blending import pronoun_log_loss
from quora_kernel.extras.pronouns.passages import (
    CLASSES,
    LABEL_COLUMNS,
    PASSAGE_COLUMNS,
    TRAINING_FILES,
    Passage,
    read_gap,
    read_passages,
)
from quora_kernel.extras.pronouns.settings import Pronouns
from quora_kernel.options.projection import Projection
from quora_kernel.runtime.errors import KernelError
from quora_kernel.runtime.inputs import find_model
from quora_kernel.runtime.output import write_csv
from quora_kernel.workbench.competition import Competition, Sample, cells_for, parse_probability
from quora_kernel.workbench.extras.samples import draw_sample, scaled_stages


def write_passages(path: Path, passages: Sequence[Passage], labelled: bool) -> None:
    header = PASSAGE_COLUMNS + LABEL_COLUMNS if labelled else PASSAGE_COLUMNS
    rows = []
    for one in passages:
        row: list[object] = [one.id, one.text]
        for word, (start, _) in zip(one.mentions(), one.spans, strict=True):
            row += [word, start]
        rows.append([*row, one.url, one.label == 0, one.label == 1])
    columns = zip(*rows, strict=True)
    write_csv(path, dict(zip(header, columns, strict=False)))


def lay_out_sample(
    given_input: str, settings: Mapping[str, Any], rows: int, folder: Path, solution: Path
) -> Sample:
    recipe = Pronouns().changed(settings)
    labelled, real_test = read_gap(given_input, recipe.corrections)
    train, scored = draw_sample(labelled, rows)
    write_passages(folder / "gap-sample.tsv", train, labelled=True)
    write_passages(folder / "test_stage_1.tsv", scored, labelled=False)
    write_passages(solution, scored, labelled=True)
    overrides = {
        "encoders": [find_model(name, given_input) for name in recipe.encoders],
        "corrections": [],  # the sample's labels are already corrected
        "cache": "",  # it would hide the encoding from the projection
    }
    return Sample(overrides, len(labelled), len(real_test))


def score_submission(submission: Path, solution: Path) -> dict[str, float]:
    """`solution` is a labelled GAP file."""
    passages = read_passages([solution], labelled=True)
    ids = [passage.id for passage in passages]
    rows = cells_for(ids, submission, "id", *map(str.lower, CLASSES))
    probabilities = np.empty((len(rows), len(CLASSES)))
    for row, (line, cells) in zip(probabilities, rows, strict=True):
        row[:] = [parse_probability(cell, submission, line) for cell in cells]
        if not row.any():
            raise KernelError(f"{submission}, line {line}: every probability is 0")
    labels = np.array([one.label for one in passages])
    feminine = np.array([one.feminine() for one in passages])
    groups = {"log_loss": np.ones_like(feminine), "feminine": feminine, "masculine": ~feminine}
    return {
        name: pronoun_log_loss(labels[group], probabilities[group])
        for name, group in groups.items()
        if group.any()
    }


def project(
    record: Mapping[str, Any], train_rows: int, test_rows: int, budget_seconds: float
) -> Projection:
    rows = (train_rows + test_rows) / (record["train_rows"] + record["test_rows"])
    growth = {
        "features": rows,
        "align": rows,
        "encode": rows,
        "train": train_rows / record["train_rows"],
    }
    return Projection(record, train_rows, test_rows, budget_seconds, scaled_stages(record, growth))


def attachments(recipe: Pronouns) -> dict[str, list[str]]:
    corrections = "".join(f" and {Path(name).name}" for name in recipe.corrections if name)
    return {"dataset": [f"GAP's {TRAINING_FILES}{corrections}"], "model": list(recipe.encoders)}


ABOUT = """\
After the 7th place, by Bo Liu (arXiv 1905.01780), whose log loss on GAP's development file was
0.293: small networks on frozen BERT vectors, averaged over other names for A and B. The network
that reads BERT's attention is ours."""
COMPETITION = Competition(
    title="Gendered Pronoun Resolution",
    slug="gendered-pronoun-resolution",
    recipe=Pronouns(),
    columns=("a b neither", "a_coref"),
    entry=lambda recipe: "quora_kernel.extras.pronouns.pipeline.run_pronouns",
    sample_rows=300,
    lay_out_sample=lay_out_sample,
    score=score_submission,
    project=project,
    attachments=attachments,
    about=lambda recipe: ABOUT,
    method_modules=lambda recipe: {
        "quora_kernel.extras.pronouns.heads": "The networks",
        "quora_kernel.extras.pronouns.pipeline": "The pipeline",
    },
)
