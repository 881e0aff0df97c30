"""Recipes against the first one, on the same folds: accuracy with its interval, and CPU time.

python -m benchmarks.accuracy --input DIR --output RUNS [--plot FILE.png] stats-gru sprint best

If DIR has a solution.csv, each fold's models also score the test rows. Fits that RUNS has are not
made again.
"""

import argparse
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import cast

import numpy as np
import torch
from matplotlib.figure import Figure

from benchmarks.common import print_table
from quora_kernel.engine.products import multiply
from quora_kernel.options.narrowing import PCA_WORDS, principal_axes
from quora_kernel.options.pilot import pilot_chances
from quora_kernel.runtime.devices import torch_threads
from quora_kernel.settings import Member, Recipe
from quora_kernel.tasks.averaging import average
from quora_kernel.tasks.thresholds import cut_for
from quora_kernel.training.fit import Fit
from quora_kernel.workbench.api import load_recipe
from quora_kernel.workbench.quora import read_solution
from quora_kernel.workbench.validation.running import Plan, Validation, quora_recipe, validating
from quora_kernel.workbench.validation.saved import load_fit
from quora_kernel.workbench.validation.study import Study
from quora_kernel.workbench.validation.uncertainty import Estimate

NATURAL_RATE = 0.062
RESAMPLES = 300
Predictions = Mapping[Member, np.ndarray]
Scorer = Callable[[np.ndarray], float]  # of the rows' weights
Metric = Callable[[np.ndarray, np.ndarray, Recipe], Scorer]


def average_precision(labels: np.ndarray, scores: np.ndarray, recipe: Recipe) -> Scorer:
    order = np.argsort(-scores)

    def weighted(weights: np.ndarray) -> float:
        hits = (labels * weights)[order]
        return float(hits @ (hits.cumsum() / weights[order].cumsum().clip(1e-9)) / hits.sum())

    return weighted


def submitted_f1(labels: np.ndarray, scores: np.ndarray, recipe: Recipe) -> Scorer:
    flagged = scores > cut_for(recipe.run.cut(), scores)
    return lambda weights: float(2 * weights @ (labels * flagged) / (weights @ (labels + flagged)))


@dataclass
class Result:
    """A recipe's predictions, fold by fold, for the rows of each fold or for the test rows."""

    recipe: Recipe
    size: int  # of the table that `rows` are from
    rows: Sequence[np.ndarray]
    labels: Sequence[np.ndarray]
    predictions: Sequence[Predictions]

    def scorer(self, metric: Metric, fold: int, members: Sequence[Member] = ()) -> Scorer:
        """Classes get the competition's shares, so an enriched set scores like a natural one."""
        labels = self.labels[fold]
        each = self.predictions[fold]
        scores = average({one: each[one] for one in members or each}, self.recipe.run.averaging)
        shares = np.where(
            labels, NATURAL_RATE / labels.mean(), (1 - NATURAL_RATE) / (1 - labels.mean())
        )
        weighted = metric(labels, scores, self.recipe)
        return lambda draws: weighted(shares * draws[self.rows[fold]])

    def resampled(self, metric: Metric) -> np.ndarray:
        """The mean over the folds: on the rows, and then on resamples that all recipes share."""
        scorers = [self.scorer(metric, fold) for fold in range(len(self.rows))]
        rng = np.random.default_rng(0)
        draws = (
            rng.poisson(1, self.size) if turn else np.ones(self.size)
            for turn in range(RESAMPLES + 1)
        )
        return np.array([np.mean([score(one) for score in scorers]) for one in draws])

    def seed_luck(self, metric: Metric) -> tuple[float, int]:
        """By a jackknife over the networks of each fold."""
        members = list(self.predictions[0])
        networks = [one for one in members if not one.method.is_classifier()]
        if len(networks) < 2:
            return 0, 1
        variances = []
        for fold in range(len(self.rows)):
            rests = [[one for one in members if one != out] for out in networks]
            scores = [self.scorer(metric, fold, rest)(np.ones(self.size)) for rest in rests]
            variances.append((len(networks) - 1) * np.var(scores))
        return float(np.mean(variances) / len(variances)), len(variances) * (len(networks) - 1)

    def against(self, other: "Result", metric: Metric) -> list[str]:
        own = self.resampled(metric)
        gain = own - other.resampled(metric)
        change = Estimate(gain[0], *np.quantile(gain[1:], [0.025, 0.975]))
        change = change.widened(self.seed_luck(metric), other.seed_luck(metric))
        return [f"{own[0]:.4f}", "" if other is self else f"{change:+}"]


def out_of_fold(study: Study) -> Result:
    rows = [np.flatnonzero(study.fold_of == fold) for fold in range(len(study.predictions))]
    labels = [study.labels[own] for own in rows]
    last = [{member: epochs[-1] for member, epochs in fold.items()} for fold in study.predictions]
    return Result(study.recipe, len(study.labels), rows, labels, last)


def on_test_rows(study: Study, labels: np.ndarray) -> Result:
    folds = len(study.tests)
    rows = np.arange(len(labels))
    return Result(study.recipe, len(labels), [rows] * folds, [labels] * folds, study.tests)


def cpu_seconds(work: Callable[[], object]) -> float:
    began = time.process_time()
    with torch_threads(1):
        work()
    return time.process_time() - began


def narrow(wide: Fit, width: int) -> None:
    """The work of PCA, on the arrays of a fit that has none."""
    dataset = wide.dataset("cpu")
    blocks = list(dataset.embedding.blocks)
    counts = dataset.arrays["tokens"].bincount()[:PCA_WORDS].numpy()
    axes = principal_axes([block[:PCA_WORDS].numpy() for block in blocks], counts, width)
    multiply(torch.cat(blocks, 1).float(), torch.from_numpy(axes[:-1]))


def model_seconds(validation: Validation, recipe: Recipe, plan: Plan) -> list[float]:
    """Each model's CPU time in one fold. A method's first is charged with its PCA and its pilot."""
    by_fold = [
        [load_fit(path, fit.held_out(), fit.member).seconds for path, fit in fold.items()]
        for fold in plan
    ]
    seconds = np.mean(by_fold, 0)
    wide = plan
    if recipe.has("pca_width"):
        wide = validation.plan(recipe.changed({"pca_width": 0, "easy_below": 0}))
    for place, (fit, wide_fit) in enumerate(zip(plan[0].values(), wide[0].values(), strict=True)):
        method = fit.member.method
        if method.pca_width and not fit.member.turn:
            seconds[place] += cpu_seconds(partial(narrow, wide_fit, method.pca_width))
        if method.easy_below and not fit.member.turn:
            seconds[place] += cpu_seconds(partial(pilot_chances, fit))
    return list(seconds)


def print_results(part: str, results: Sequence[Result], seconds: Sequence[list[float]]) -> None:
    metrics = {"Average precision": average_precision}
    if abs(results[0].labels[0].mean() - NATURAL_RATE) < 0.02:  # or a rank would be another's
        metrics["F1"] = submitted_f1
    header = [part, "CPU seconds", "Times as fast"]
    rows = [
        [result.recipe.name, f"{sum(own):.1f}", f"{sum(seconds[0]) / sum(own):.2f}"]
        for result, own in zip(results, seconds, strict=True)
    ]
    for name, metric in metrics.items():
        header += [name, "Gain"]
        for row, result in zip(rows, results, strict=True):
            row += result.against(results[0], metric)
    print_table(header, rows)


def plot(
    results: Sequence[Result], seconds: Sequence[list[float]], slower: float, title: str, path: Path
) -> None:
    figure = Figure((7.5, 4.4), layout="constrained")
    axes = figure.subplots()
    for result, own in zip(results, seconds, strict=True):
        members = list(result.predictions[0])
        folds = range(len(result.rows))
        score = partial(result.scorer, average_precision)
        curve = [
            np.mean([score(fold, members[:size])(np.ones(result.size)) for fold in folds])
            for size in range(1, len(members) + 1)
        ]
        (line,) = axes.plot(np.cumsum(own), curve, "o-", markersize=4, label=result.recipe.name)
        if slower and result is results[0]:
            label = f"{result.recipe.name} at the baseline's speed (projected)"
            axes.plot(
                np.cumsum(own) * slower,
                curve,
                "o:",
                markersize=4,
                color=line.get_color(),
                mfc="w",
                label=label,
            )
    axes.set(xscale="log", xlabel="Training, in seconds of one core. A dot for each further model")
    axes.set(ylabel="Average precision", title=title)
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.grid(alpha=0.3)
    axes.legend(loc="lower right", fontsize="small", ncols=2)
    figure.savefig(path, dpi=110)


def recipe_for(word: str) -> Recipe:
    name, _, models = word.partition(":")
    return quora_recipe(load_recipe(name, settings={"models": int(models)} if models else {}))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("recipes", nargs="+", metavar="RECIPE[:MODELS]")
    parser.add_argument("--input", type=Path, required=True)
    parser.add_argument("--output", type=Path, required=True)
    parser.add_argument("--folds", type=int, default=3)
    parser.add_argument(
        "--plot", type=Path, help="accuracy against training time, by the number of models"
    )
    parser.add_argument(
        "--baseline-slower", type=float, default=0, help="than the first recipe, for the plot"
    )
    given = parser.parse_args()
    recipes = list(map(recipe_for, given.recipes))
    with validating(recipes, given.input, given.output, given.folds, None) as (validation, plans):
        seconds = [model_seconds(validation, *pair) for pair in zip(recipes, plans, strict=True)]
        studies = [
            cast(Study, validation.study(one, plan, "pooled"))
            for one, plan in zip(recipes, plans, strict=True)
        ]
    parts = {"out of fold": list(map(out_of_fold, studies))}
    if (given.input / "solution.csv").exists():
        truth = dict(zip(*read_solution(given.input / "solution.csv"), strict=True))
        labels = np.array([truth[qid] for qid in validation.questions.test_qids])
        parts["test"] = [on_test_rows(study, labels) for study in studies]
    for part, results in parts.items():
        print_results(part, results, seconds)
    if given.plot:
        trained_on = len(studies[0].labels) * (given.folds - 1) // given.folds
        title = (
            f"Trained on {trained_on:,} questions, scored on {results[0].size:,} others ({part})"
        )
        plot(results, seconds, given.baseline_slower, title, given.plot)


if __name__ == "__main__":
    main()
