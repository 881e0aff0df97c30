# What the notebook ends with. The script has no use for it.
import csv
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import numpy as np

from quora_kernel.tasks.thresholds import f1_curve


def plot_run(results: dict[str, Any]) -> None:
    """The learning curves; and with held-out rows, F1 against the threshold."""
    oof = Path(results["settings"]["output"]).expanduser() / "oof.csv"
    count = 3 if oof.exists() else 1
    _, (panels,) = plt.subplots(1, count, figsize=(1 + 4 * count, 3.5), squeeze=False)

    def plot_curves(panel: Any, key: str, colour: str) -> None:
        curves: dict[int, dict[int, float]] = {}
        for point in results["curves"]:
            if key in point:
                curves.setdefault(point["model"], {})[point["epoch"]] = point[key]
        for curve in curves.values():
            panel.plot(list(curve), list(curve.values()), ".-", color=colour, alpha=0.6)

    plot_curves(panels[0], "loss", "C0")
    panels[0].set(title="Loss in training (blue)", xlabel="epoch")
    if oof.exists():
        plot_curves(panels[0], "held_out_loss", "C1")
        panels[0].set_title("Loss in training (blue) and held out (orange)")
        plot_curves(panels[1], "held_out_f1", "C1")
        with oof.open(encoding="utf-8", newline="") as file:
            rows = [(row["target"], row["probability"]) for row in csv.DictReader(file)]
        labels, probabilities = np.array(rows, float).T
        cuts = np.linspace(0.01, 0.99, 99)
        panels[1].set(title="Each model's best F1, held out", xlabel="epoch")
        panels[2].plot(cuts, f1_curve(labels, probabilities, cuts), color="C1")
        panels[2].axvline(results["threshold"], color="grey", linestyle=":")
        panels[2].set(title="F1, held out, and the threshold used", xlabel="threshold")
    plt.show()
