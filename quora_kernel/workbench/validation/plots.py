"""A study's figures."""

import os
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from unittest.mock import patch

import numpy as np
import pandas as pd
from sklearn.calibration import calibration_curve
from sklearn.metrics import average_precision_score, precision_recall_curve

from quora_kernel.runtime.errors import KernelError
from quora_kernel.tasks.thresholds import f1_curve
from quora_kernel.workbench.validation.rules import CANDIDATES, fold_losses, ranked
from quora_kernel.workbench.validation.study import Study
from quora_kernel.workbench.validation.uncertainty import Estimate

# matplotlib refuses to be imported under an MPLBACKEND that it lacks, though these need no backend.
with patch.dict(os.environ, MPLBACKEND=""):
    import matplotlib
    from matplotlib.axes import Axes
    from matplotlib.colors import PowerNorm
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator
with suppress(KeyError, ValueError):
    if not matplotlib.get_backend(auto_select=False):
        matplotlib.rcParams["backend"] = os.environ["MPLBACKEND"]

__all__ = ["Figure", "plot_changes", "plot_confusion", "plot_decisions", "plot_study"]

INK = "#1f5fa8"
FAINT = "#9db4cf"
ACCENT = "#c2410c"
NEAR_BEST = 0.04  # the plots show the thresholds that lose less F1 than this over the best one


def plot_thresholds(study: Study, curves: Axes, losses: Axes) -> None:
    rank = str(study.threshold).partition("rank:")[2]
    folds = ranked(study.folds()) if rank else study.folds()
    loss = fold_losses(folds)
    near = np.flatnonzero(loss.mean(0) <= loss.mean(0).min() + NEAR_BEST)
    shown = slice(max(near[0] - 2, 0), near[-1] + 3)
    cuts = CANDIDATES[shown]
    loss = loss[:, shown]

    for fold in folds:
        (line,) = curves.plot(cuts, f1_curve(*fold, cuts), color=FAINT, linewidth=1)
    line.set_label("each fold")
    labels, scores = map(np.concatenate, zip(*folds, strict=True))
    curves.plot(cuts, f1_curve(labels, scores, cuts), color=INK, linewidth=2, label="all folds")
    curves.set(title="F1 against threshold", ylabel="F1")

    mean = loss.mean(0)
    spread = loss.std(0)
    shade = partial(losses.fill_between, cuts, color=FAINT, linewidth=0)
    shade(loss.min(0), loss.max(0), alpha=0.3, label="least to most")
    shade(mean - spread, mean + spread, alpha=0.6, label="mean \xb1 sd")
    losses.plot(cuts, mean, color=INK, linewidth=2, label="mean")
    losses.plot(cuts, np.median(loss, 0), color="black", linewidth=1, linestyle=":", label="median")
    losses.set(title="Loss against each fold's own best", ylabel="F1 lost", ylim=(0, None))

    for axes in (curves, losses):
        if "expected" not in str(study.threshold):
            axes.axvline(float(rank or study.threshold), color=ACCENT, linewidth=1, label="tuned")
        axes.set_xlabel("rank" if rank else "probability")
        axes.legend(frameon=False, fontsize="small")


def plot_growth(table: pd.DataFrame, axes: Axes, title: str) -> None:
    axes.fill_between(table.index, table.low, table.high, color=FAINT, alpha=0.3, linewidth=0)
    axes.plot(table.index, table.F1, "o-", color=INK)
    axes.set(title=title, xlabel=table.index.name, ylabel="F1, with its 95% interval")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))


def plot_study(study: Study) -> Figure:
    if not isinstance(study, Study):
        raise KernelError("these plots are of F1 and its threshold; print the study for its tables")
    figure = Figure(figsize=(10, 7), layout="constrained")
    (curves, losses), (sizes, epochs) = figure.subplots(2, 2)
    plot_thresholds(study, curves, losses)
    plot_growth(study.by_size, sizes, "F1 against ensemble size")
    plot_growth(study.by_epoch, epochs, "F1 against epoch")
    return unboxed(figure)


def unboxed(figure: Figure) -> Figure:
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
    return figure


def plot_decisions(study: Study) -> Figure:
    figure = Figure(figsize=(10, 3.8), layout="constrained")
    curve, calibration = figure.subplots(1, 2)
    labels = study.labels
    probabilities = study.probabilities
    precision, recall, _ = precision_recall_curve(labels, probabilities, drop_intermediate=True)
    curve.plot(recall, precision, color=INK)
    precision, recall = study.precision_and_recall()
    curve.plot(recall, precision, "o", color=ACCENT, label="as flagged")
    title = f"Average precision {average_precision_score(labels, probabilities):.4f}"
    curve.set(title=title, xlabel="recall", ylabel="precision", ylim=(0, 1.02))
    curve.legend(frameon=False, fontsize="small")
    calibration.plot([0, 1], [0, 1], color=FAINT, linewidth=1)
    shares, predicted = calibration_curve(labels, probabilities, n_bins=10, strategy="uniform")
    calibration.plot(predicted, shares, "o-", color=INK)
    calibration.set(title="Calibration", xlabel="probability", ylabel="share that is positive")
    return unboxed(figure)


def plot_confusion(counts: pd.DataFrame) -> Figure:
    figure = Figure(figsize=(10, 9), layout="constrained")
    axes = figure.subplots()
    shares = counts.div(counts.sum(axis=1).clip(lower=1), axis=0)
    image = axes.imshow(shares, cmap="Blues", norm=PowerNorm(0.4, 0, 1), interpolation="nearest")
    figure.colorbar(image, shrink=0.5, label="share of the class's rows")
    if len(counts) <= 100:
        names = [name[:40] for name in counts.index]
        axes.set_yticks(range(len(names)), names, fontsize=6, parse_math=False)
    axes.set(xlabel="the class chosen, in the same order", ylabel="label", xticks=[])
    return figure


def plot_changes(changes: Mapping[str, Estimate], metric: str) -> Figure:
    figure = Figure(figsize=(10, 1 + 0.4 * len(changes)), layout="constrained")
    axes = figure.subplots()
    axes.axvline(0, color=FAINT, linewidth=1)
    for line, change in enumerate(changes.values()):
        axes.plot([change.low, change.high], [line, line], color=INK)
        axes.plot(change.value, line, "o", color=INK)
    axes.set_yticks(range(len(changes)), [name[-60:] for name in changes], parse_math=False)
    axes.set(xlabel=f"change in {metric}, with its 95% interval", ylim=(len(changes) - 0.5, -0.5))
    return unboxed(figure)
