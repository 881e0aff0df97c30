"""A study as one HTML page that needs nothing else."""

import html
import io
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from quora_kernel.data.embedding import FileBlock, blocks_of
from quora_kernel.data.preparation import stored_corpus
from quora_kernel.runtime.output import replacing
from quora_kernel.runtime.store import Store
from quora_kernel.settings import Recipe
from quora_kernel.workbench.validation.plots import plot_study
from quora_kernel.workbench.validation.study import Study

MISSING_SHOWN, MISTAKES_SHOWN, LONGEST_SHOWN = 20, 15, 400

PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{name}: cross-validation</title>
<style>
body {{ font: 15px/1.5 system-ui, sans-serif; color: #1c2330; max-width: 62rem; margin: 2rem auto; padding: 0 1rem }}
h2 {{ margin-top: 2.2rem }}
svg {{ width: 100%; height: auto }}
table {{ border-collapse: collapse; font-variant-numeric: tabular-nums }}
th, td {{ text-align: left; vertical-align: top; padding: .25rem 1.4rem .25rem 0; border-bottom: 1px solid #dde2ea }}
td:last-child {{ overflow-wrap: anywhere }}
.side {{ display: flex; flex-wrap: wrap; gap: 1rem 3rem; align-items: start }}
</style>
<h1>{name}: F1 {f1:.4f}</h1>
<p>{headline}</p>
<p>Each fold is scored at a threshold chosen on the other folds. The intervals are 95% bootstrap intervals over the
rows; they leave out the luck of the seeds.</p>
{figure}
<h2>Threshold rules, and the folds</h2>
<div class="side">{by_rule}{by_fold}</div>
<h2>Ensemble size, and epochs</h2>
<div class="side">{by_size}{by_epoch}</div>
<h2>Embedding coverage</h2>
{coverage}
<h2>The most confident mistakes</h2>
<p>These are the data's own questions, which may be offensive.</p>
{mistakes}
</html>
"""


def shortened(text: str) -> str:
    text = " ".join(text.split())
    return text if len(text) <= LONGEST_SHOWN else f"{text[:LONGEST_SHOWN]}..."


def coverage(recipe: Recipe, store: Store) -> pd.DataFrame:
    corpus = stored_corpus(store)
    counts = np.bincount(corpus.tokens, minlength=len(corpus.words))[1:]
    blocks = [block for member in recipe.members() for block in blocks_of(member) if isinstance(block, FileBlock)]
    rows = []
    for file, steps in dict.fromkeys((file, block.steps) for block in blocks for file in block.files):
        found = store["found", file, steps][1:]
        missing = np.flatnonzero(~found)[:MISSING_SHOWN]
        listed = ", ".join(f"{corpus.words[word + 1][:40]} ({counts[word]})" for word in missing)
        rows.append(
            (file, ", ".join(steps), f"{found.mean():.1%}", f"{counts[found].sum() / counts.sum():.2%}", listed)
        )
    return pd.DataFrame(rows, columns=["file", "look-up", "of words", "of tokens", "commonest missing words"])


def mistakes(study: Study, texts: Sequence[str], each: int = MISTAKES_SHOWN) -> pd.DataFrame:
    """The sincere questions most surely flagged, and the insincere ones most surely passed."""
    wrong = np.flatnonzero(study.flagged != study.labels)
    wrong = wrong[np.argsort(-np.abs(study.probabilities - study.labels)[wrong], kind="stable")]
    rows = np.concatenate([wrong[study.labels[wrong] == label][:each] for label in (0, 1)])
    return pd.DataFrame({
        "row": rows,
        "label": np.array(["sincere", "insincere"])[study.labels[rows]],
        "probability": study.probabilities[rows],
        "question": [shortened(texts[row]) for row in rows],
    })  # fmt: skip


def html_table(table: pd.DataFrame) -> str:
    shown = table.reset_index() if table.index.name else table
    return str(shown.to_html(index=False, escape=True, border=0, float_format="{:.4f}".format))


def write_report(study: Study, texts: Sequence[str], store: Store, path: Path) -> None:
    drawing = io.StringIO()
    plot_study(study).savefig(drawing, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
    page = PAGE.format(
        name=html.escape(study.recipe.name),
        f1=study.f1.value,
        headline=html.escape(study.headline()),
        figure=drawing.getvalue()[drawing.getvalue().index("<svg") :],
        coverage=html_table(coverage(study.recipe, store)),
        mistakes=html_table(mistakes(study, texts)),
        **{name: html_table(getattr(study, name)) for name in ("by_rule", "by_fold", "by_size", "by_epoch")},
    )
    with replacing(path) as draft:
        draft.write_text(page, "utf-8")
