"""A study, or an ablation, as one HTML page that needs nothing else."""

import html
import io
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import astuple

import numpy as np
import pandas as pd

from quora_kernel.data.embedding import FileBlock
from quora_kernel.data.features import Features
from quora_kernel.data.inputs import Fitting
from quora_kernel.data.lexicon import Steps, rows_name
from quora_kernel.data.packing import offsets_of
from quora_kernel.data.texts import Texts
from quora_kernel.data.tokens import Corpus
from quora_kernel.tasks.metrics import columns
from quora_kernel.tasks.questions import Questions
from quora_kernel.training.kit import Option
from quora_kernel.workbench.kits import is_other_data
from quora_kernel.workbench.validation.metric_study import MetricStudy
from quora_kernel.workbench.validation.out_of_fold import OutOfFold
from quora_kernel.workbench.validation.plots import (
    Figure,
    plot_changes,
    plot_confusion,
    plot_decisions,
    plot_study,
)
from quora_kernel.workbench.validation.study import Study
from quora_kernel.workbench.validation.uncertainty import Estimate, f1_estimate

MISSING_SHOWN = 20
MISTAKES_SHOWN = 15
LONGEST_SHOWN = 400
LENGTHS = {"up to 8": 8, "9 to 12": 12, "13 to 19": 19, "20 to 31": 31, "over 31": np.inf}
UNKNOWN_SHARES = {"none": 0, "up to 5%": 0.05, "5 to 10%": 0.1, "10 to 20%": 0.2, "over 20%": 1}
QUORA_CLASSES = ["sincere", "insincere"]
CONFUSION_SHOWN = 12  # classes; more are drawn, and their commonest confusions listed
NO_VECTORS = "This recipe reads no file of word vectors."
OFFENSIVE = "These are the data's own questions, which may be offensive."
type Part = str | pd.DataFrame | Figure
type Sections = dict[str, list[Part]]  # by heading

PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title}</title>
<style>
body {{ font: 15px/1.5 system-ui, sans-serif; color: #1c2330; max-width: 62rem;
       margin: 2rem auto; padding: 0 1rem }}
h2 {{ margin-top: 2.2rem }}
svg {{ width: 100%; height: auto }}
table {{ border-collapse: collapse; font-variant-numeric: tabular-nums }}
th, td {{ text-align: left; vertical-align: top; padding: .25rem 1.4rem .25rem 0;
         border-bottom: 1px solid #dde2ea }}
td:last-child {{ overflow-wrap: anywhere }}
.side {{ display: flex; flex-wrap: wrap; gap: 1rem 3rem; align-items: start }}
</style>
<h1>{title}</h1>
{sections}
</html>
"""


def as_html(part: Part) -> str:
    if isinstance(part, str):
        return f"<p>{html.escape(part)}</p>"
    if isinstance(part, Figure):
        drawing = io.StringIO()
        no_metadata = dict.fromkeys(["Creator", "Date", "Format", "Type"])
        part.savefig(drawing, format="svg", metadata=no_metadata)
        text = drawing.getvalue()
        return text[text.index("<svg") :]
    shown = part.reset_index() if part.index.name else part
    return str(shown.to_html(index=False, escape=True, border=0, float_format="{:.4f}".format))


def page(title: str, sections: Sections) -> str:
    """Under each heading come the sentences and figures, and then the tables side by side."""
    pieces = []
    for heading, parts in sections.items():
        if heading:
            pieces.append(f"<h2>{html.escape(heading)}</h2>")
        pieces += [as_html(part) for part in parts if not isinstance(part, pd.DataFrame)]
        tables = "".join(as_html(part) for part in parts if isinstance(part, pd.DataFrame))
        pieces.append(f'<div class="side">{tables}</div>')
    return PAGE.format(title=html.escape(title), sections="\n".join(pieces))


def visible(text: str) -> str:
    """On one line, cut if it is long, and with invisible characters spelled out."""
    text = " ".join(text.split())
    if len(text) > LONGEST_SHOWN:
        text = f"{text[:LONGEST_SHOWN]}..."
    unseen = ["Cc", "Cf", "Co", "Cn"]
    if len(text) == 1:
        unseen.append("Mn")  # an accent with no letter
    return "".join(
        f"<U+{ord(one):04X}>" if unicodedata.category(one) in unseen else one for one in text
    )


class Coverage(Option):
    """Watches the features being fitted, to say afterwards which words the vector files have."""

    def __init__(self) -> None:
        self.fitted: list[tuple[Features, Corpus]] = []

    def before_fit(self, features: Features, texts: Texts, fitting: Fitting) -> None:
        self.fitted.append((features, texts.corpus))

    def look_ups(self) -> Iterator[tuple[Corpus, str, Steps, np.ndarray]]:
        """Each file and look-up, with whether it finds each word."""
        for features, corpus in self.fitted:
            blocks = [one for one in features.inputs_to_fit() if isinstance(one, FileBlock)]
            for file, steps in {(file, one.steps): 0 for one in blocks for file in one.files}:
                yield corpus, file, steps, features.lexicon.learned[rows_name(file, steps)] >= 0

    def table(self) -> pd.DataFrame:
        rows = []
        for corpus, file, steps, found in self.look_ups():
            counts = np.bincount(corpus.tokens)
            missing = np.flatnonzero(~found)[1 : MISSING_SHOWN + 1]
            listed = [f"{visible(corpus.words[word][:40])} ({counts[word]})" for word in missing]
            shares = f"{found[1:].mean():.1%}", f"{counts[found].sum() / counts.sum():.2%}"
            rows.append((file, ", ".join(steps), *shares, ", ".join(listed)))
        header = ["file", "look-up", "of words", "of tokens", "commonest missing words"]
        return pd.DataFrame(rows, columns=header)


def by_group(
    study: Study, name: str, values: np.ndarray, limits: Mapping[str, float]
) -> pd.DataFrame:
    """F1 among the rows whose value is up to each limit, and above the one before."""
    groups = np.searchsorted(list(limits.values()), values)
    rows = []
    for group, title in enumerate(limits):
        labels = study.labels[groups == group]
        if labels.any():
            estimate = f1_estimate(labels, study.flagged[groups == group])
            rows.append((title, f"{len(labels):,}", f"{labels.mean():.1%}", *astuple(estimate)))
    return pd.DataFrame(rows, columns=[name, "rows", class_names(study)[1], "F1", "low", "high"])


def by_kind_of_question(study: Study, coverage: Coverage) -> list[Part]:
    """A word is unknown if none of the files has it."""
    corpus, *_ = next(coverage.look_ups())
    known = np.any([found for own, _, _, found in coverage.look_ups() if own is corpus], 0)
    offsets = corpus.offsets[: len(study.labels) + 1]
    lengths = np.diff(offsets)
    unknown = np.diff(offsets_of(~known[corpus.tokens])[offsets])
    return [
        by_group(study, "tokens", lengths, LENGTHS),
        by_group(study, "unknown words", unknown / lengths.clip(1), UNKNOWN_SHARES),
    ]


def class_names(study: OutOfFold) -> np.ndarray:
    is_named = is_other_data(study.recipe.run) or list(study.classes) != [0, 1]
    return np.array(study.classes if is_named else QUORA_CLASSES, str)


def written(study: OutOfFold, labels: np.ndarray) -> list[str]:
    """A class's name, or the names of several labels."""
    names = class_names(study)
    return ["; ".join(names[row > 0]) if row.ndim else str(names[row]) for row in labels]


def is_right(study: OutOfFold) -> np.ndarray:
    return np.asarray(columns(study.chosen == study.labels).all(0))


def of_the_label(study: OutOfFold) -> np.ndarray:
    """Of two classes, the flagged one's probability; or else that of the row's own labels."""
    given, labels = study.probabilities, study.labels
    if study.task.has_many:
        return np.asarray(given[np.arange(len(labels)), labels])
    return np.where(labels, given, 1 - given).prod(1) if study.task.has_several else given


def confusion(study: Study) -> pd.DataFrame:
    counts = np.bincount(2 * study.labels + study.flagged, minlength=4).reshape(2, 2)
    return pd.DataFrame(counts, pd.Index(class_names(study), name="label"), ["passed", "flagged"])


def listed(
    rows: np.ndarray,
    study: OutOfFold,
    texts: Sequence[str],
    qids: Sequence[str],
    **numbers: np.ndarray,
) -> pd.DataFrame:
    table = pd.DataFrame({"row": rows})
    if any(qids):
        table["qid"] = [qids[row] for row in rows]
    table["label"] = written(study, study.labels[rows])
    if study.task.outputs > 1:
        table["chosen"] = written(study, study.chosen[rows])
    for name, values in numbers.items():
        table[name] = values[rows]
    table["question"] = [visible(texts[row]) for row in rows]
    return table


def largest_first(is_wanted: np.ndarray, gaps: np.ndarray) -> np.ndarray:
    """The wanted rows, by the size of their gaps."""
    rows = np.flatnonzero(is_wanted)
    return rows[np.argsort(-abs(gaps[rows]), kind="stable")]


def mistakes(
    study: OutOfFold, texts: Sequence[str], each: int = MISTAKES_SHOWN, qids: Sequence[str] = ()
) -> pd.DataFrame:
    """The surest wrong answers. Of two classes, there are `each` for each."""
    given = of_the_label(study)
    if study.task.outputs > 1:
        rows = largest_first(~is_right(study), 1 - given)[: 2 * each]
    else:
        wrong = largest_first(~is_right(study), given - study.labels)
        rows = np.concatenate([wrong[study.labels[wrong] == label][:each] for label in (0, 1)])
    return listed(rows, study, texts, qids, probability=given)


def confusion_parts(study: MetricStudy) -> list[Part]:
    if study.task.has_several or len(study.classes) <= CONFUSION_SHOWN:
        return [study.confusion.reset_index(allow_duplicates=True)]
    pairs = study.confusion.rename_axis(columns="chosen").stack().reset_index(name="rows")
    wrong = pairs[(pairs.label != pairs.chosen) & (pairs.rows > 0)]
    return [plot_confusion(study.confusion), wrong.nlargest(MISTAKES_SHOWN, "rows")]


def metric_page(study: MetricStudy, questions: Questions, coverage: Coverage) -> str:
    method = (
        "Any weights and thresholds are chosen without the fold that they score. The interval is a "
        "95% bootstrap interval over the rows; it leaves out the luck of the seeds."
    )
    files = coverage.table()
    worst = mistakes(study, questions.texts, qids=questions.train_qids)
    sections: Sections = {
        "": [study.headline(), method, study.by_fold, study.by_size, study.by_epoch, study.by_part],
        "Each class, the worst first": [study.by_class],
        "Confusion matrix": confusion_parts(study),
        "Embedding coverage": [files if len(files) else NO_VECTORS],
        "The most confident mistakes": [OFFENSIVE, worst],
    }
    return page(f"{study.recipe.name}: {study.metric} {study.score.value:.4f}", sections)


def study_page(study: Study, questions: Questions, coverage: Coverage) -> str:
    method = (
        "Each fold is scored at a threshold chosen on the other folds. The intervals are 95% "
        "bootstrap intervals over the rows; they leave out the luck of the seeds."
    )
    rates = "Precision is {:.4f}, and recall is {:.4f}.".format(*study.precision_and_recall())
    files = coverage.table()
    kinds: list[Part] = by_kind_of_question(study, coverage) if len(files) else [NO_VECTORS]
    worst = mistakes(study, questions.texts, qids=questions.train_qids)
    sections: Sections = {
        "": [study.headline(), method, plot_study(study)],
        "Precision, recall and calibration": [rates, plot_decisions(study), confusion(study)],
        "Threshold rules, and the folds": [study.by_rule, study.by_fold],
        "Ensemble size, and epochs": [study.by_size, study.by_epoch, *study.blend_tables()],
        "By length, and by share of unknown words": kinds,
        "Embedding coverage": [files if len(files) else NO_VECTORS],
        "The most confident mistakes": [OFFENSIVE, worst],
    }
    return page(f"{study.recipe.name}: F1 {study.f1.value:.4f}", sections)


def ablation_page(
    table: pd.DataFrame,
    study: OutOfFold,
    others: Mapping[str, OutOfFold],
    changes: Mapping[str, Estimate],
    questions: Questions,
) -> str:
    method = "Each line is set against the first, on the same folds and seeds."
    sections: Sections = {
        "": [
            f"{method} The cost is in CPU time. {OFFENSIVE}",
            plot_changes(changes, study.metric),
            table,
        ]
    }
    for name, other in others.items():
        numbers = {"before": of_the_label(study), "after": of_the_label(other)}
        was_right = is_right(study)
        moved = largest_first(is_right(other) != was_right, numbers["after"] - numbers["before"])
        for verb, rows in (("fixed", moved[~was_right[moved]]), ("broke", moved[was_right[moved]])):
            first = rows[:MISTAKES_SHOWN]
            shown = listed(first, study, questions.texts, questions.train_qids, **numbers)
            sections[f"{name} {verb} {len(rows):,} questions"] = [shown] if len(rows) else []
    return page(f"Against {study.recipe.name}", sections)
