# What the notebook ends with. The script has no use for it.
import csv
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import numpy as np

from quora_kernel.training.thresholds import f1_curve


def plot_run(results: dict[str, Any]) -> None:
    """The learning curves; and with held-out rows, F1 against the threshold."""
    oof = Path(results["settings"]["output"]).expanduser() / "oof.csv"
    _, (panels,) = plt.subplots(
        1, 3 if oof.exists() else 1, figsize=(13 if oof.exists() else 5, 3.5), squeeze=False
    )
    for model in {point["model"] for point in results["curves"]}:
        points = [point for point in results["curves"] if point["model"] == model]
        for panel, key, colour in zip(
            [panels[0], *panels],
            ("loss", "held_out_loss", "held_out_f1"),
            ("C0", "C1", "C1"),
            strict=False,
        ):
            if key in points[0]:
                panel.plot(
                    [one["epoch"] for one in points],
                    [one[key] for one in points],
                    ".-",
                    color=colour,
                    alpha=0.6,
                )
    panels[0].set(
        title="Loss in training (blue)" + " and held out (orange)" * oof.exists(), xlabel="epoch"
    )
    if oof.exists():
        with oof.open(encoding="utf-8", newline="") as file:
            labels, probabilities = np.array(
                [(row["target"], row["probability"]) for row in csv.DictReader(file)], float
            ).T
        cuts = np.linspace(0.01, 0.99, 99)
        panels[1].set(title="Each model's best F1, held out", xlabel="epoch")
        panels[2].plot(cuts, f1_curve(labels, probabilities, cuts), color="C1")
        panels[2].axvline(results["threshold"], color="grey", linestyle=":")
        panels[2].set(title="F1, held out, and the threshold used", xlabel="threshold")
    plt.show()
