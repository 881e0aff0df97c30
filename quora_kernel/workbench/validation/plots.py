"""A study's figures."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from quora_kernel.settings import RANK_THRESHOLD
from quora_kernel.training.thresholds import CANDIDATES, f1_curve, fold_losses
from quora_kernel.workbench.validation.rules import ranked
from quora_kernel.workbench.validation.study import Study

INK, FAINT, ACCENT = "#1f5fa8", "#9db4cf", "#c2410c"
NEAR_BEST = 0.04  # the plots show the thresholds that lose less F1 than this over the best one


def plot_thresholds(study: Study, curves: Axes, losses: Axes) -> None:
    rank = RANK_THRESHOLD.fullmatch(str(study.threshold))
    folds = ranked(study.folds()) if rank else study.folds()
    loss = fold_losses(folds)
    near = np.flatnonzero(loss.mean(0) <= loss.mean(0).min() + NEAR_BEST)
    shown = slice(max(near[0] - 2, 0), near[-1] + 3)
    cuts, loss = CANDIDATES[shown], loss[:, shown]

    for number, fold in enumerate(folds):
        curves.plot(cuts, f1_curve(*fold, cuts), color=FAINT, linewidth=1, label=None if number else "each fold")
    labels, scores = map(np.concatenate, zip(*folds, strict=True))
    curves.plot(cuts, f1_curve(labels, scores, cuts), color=INK, linewidth=2, label="all folds")
    curves.set(title="F1 against threshold", ylabel="F1")

    mean, spread = loss.mean(0), loss.std(0)
    losses.fill_between(cuts, loss.min(0), loss.max(0), color=FAINT, alpha=0.3, linewidth=0, label="least to most")
    losses.fill_between(cuts, mean - spread, mean + spread, color=FAINT, alpha=0.6, linewidth=0, label="mean \xb1 sd")
    losses.plot(cuts, mean, color=INK, linewidth=2, label="mean")
    losses.plot(cuts, np.median(loss, 0), color="black", linewidth=1, linestyle=":", label="median")
    losses.set(title="Loss against each fold's own best", ylabel="F1 lost", ylim=(0, None))

    for axes in (curves, losses):
        if study.threshold != "expected-f1":
            axes.axvline(float(rank[1] if rank else study.threshold), color=ACCENT, linewidth=1, label="tuned")
        axes.set_xlabel("rank" if rank else "probability")
        axes.legend(frameon=False, fontsize="small")


def plot_growth(table: pd.DataFrame, axes: Axes, title: str) -> None:
    axes.fill_between(table.index, table.low, table.high, color=FAINT, alpha=0.3, linewidth=0)
    axes.plot(table.index, table.F1, "o-", color=INK)
    axes.set(title=title, xlabel=table.index.name, ylabel="F1, with its 95% interval")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))


def plot_study(study: Study) -> Figure:
    figure = Figure(figsize=(10, 7), layout="constrained")
    (curves, losses), (sizes, epochs) = figure.subplots(2, 2)
    plot_thresholds(study, curves, losses)
    plot_growth(study.by_size, sizes, "F1 against ensemble size")
    plot_growth(study.by_epoch, epochs, "F1 against epoch")
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
    return figure
