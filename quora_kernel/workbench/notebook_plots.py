# A notebook has this file's text as a cell. The imports are local, so as to hide no name there.
from typing import Any


def plot_run(results: dict[str, Any]) -> None:
    """The learning curves; and with held-out rows, F1 against the threshold."""
    from pathlib import Path

    import matplotlib.pyplot as plt
    import pandas as pd
    from sklearn.metrics import precision_recall_curve

    path = Path(results["settings"]["output"], "oof.csv").expanduser()
    curves = pd.DataFrame(results["curves"]).pivot_table(index="epoch", columns="model")
    count = 3 if path.exists() else 1
    _, (panels,) = plt.subplots(1, count, figsize=(1 + 4 * count, 3.5), squeeze=False)
    panels[0].plot(curves.loss, "C0.-")
    panels[0].set(title="Loss in training (blue)", xlabel="epoch")
    if path.exists():
        losses, scores, thresholds = panels
        losses.plot(curves.held_out_loss, "C1.-")
        losses.set_title("Loss in training (blue) and held out (orange)")
        scores.plot(curves.held_out_f1, "C1.-")
        scores.set(title="Each model's best F1, held out", xlabel="epoch")
        oof = pd.read_csv(path)
        precision, recall, cuts = precision_recall_curve(oof.target, oof.probability)
        f1 = 2 * precision * recall / (precision + recall).clip(1e-9)
        thresholds.plot(cuts, f1[:-1], "C1")
        thresholds.axvline(results["threshold"], color="grey", linestyle=":")
        thresholds.set(title="F1, held out, and the threshold used", xlabel="threshold")
    plt.show()
