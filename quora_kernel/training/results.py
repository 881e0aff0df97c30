"""What a run leaves behind: submission.csv, probabilities.csv, oof.csv and run.json."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from quora_kernel.data.questions import Questions
from quora_kernel.runtime.errors import KernelError
from quora_kernel.runtime.output import write_csv
from quora_kernel.runtime.run import Run
from quora_kernel.settings import RunSettings
from quora_kernel.training.dispatch import Dispatcher, measured_costs, named
from quora_kernel.training.ensemble import counted
from quora_kernel.training.fit import Fit, engine_for
from quora_kernel.training.projection import project
from quora_kernel.training.thresholds import best_cut, f1


def write_submission(
    run: Run, key: str, qids: Sequence[str], probabilities: np.ndarray, cut: float
) -> dict[str, Any]:
    if qids:
        write_csv(
            run.folder / "probabilities.csv", {key: qids, "probability": probabilities.tolist()}
        )
        write_csv(
            run.folder / "submission.csv",
            {key: qids, "prediction": (1 * (probabilities > cut)).tolist()},
        )
    return {"threshold": cut, "flagged": int(np.sum(probabilities > cut))}


def oof_columns(
    questions: Questions, fold_of: np.ndarray, rows: np.ndarray, scores: np.ndarray
) -> dict[str, Any]:
    qids = [questions.train_qids[row] for row in rows.tolist()]
    columns = {"fold": fold_of[rows], "target": questions.labels[rows], "probability": scores}
    return {"row": rows.tolist(), "qid": qids} | {
        name: values.tolist() for name, values in columns.items()
    }


def write_out_of_fold(
    run: Run,
    questions: Questions,
    fits: Sequence[Fit],
    rows: np.ndarray,
    probabilities: np.ndarray,
    cut: float,
) -> dict[str, Any]:
    fold_of, labels = fits[0].fold_of, questions.labels[rows]
    write_csv(run.folder / "oof.csv", oof_columns(questions, fold_of, rows, probabilities))
    cut_at_best, best = best_cut(labels, probabilities)
    scores = {
        "f1": f1(labels, probabilities > cut),
        "best_threshold": cut_at_best,
        "best_f1": best,
        "rows": len(rows),
    }
    missing = sorted({*range(1, fits[0].run.folds + 1)} - {fit.member.fold for fit in fits})
    return (
        {"out_of_fold": scores | {"folds_missing": missing}}
        if fits[0].run.folds
        else {"holdout": scores}
    )


def hardware_of(run: Run, settings: RunSettings, cores: int) -> str:
    engine, dtype = engine_for(settings, run.devices[0])
    return f"{run.hardware(cores, dtype)}, {engine} engine"


def training_facts(run: Run, dispatcher: Dispatcher, questions: Questions) -> dict[str, Any]:
    fits, workers, held_out = (
        dispatcher.fits,
        len(dispatcher.places),
        len(dispatcher.fits[0].held_out()),
    )
    rows = np.array([len(questions.labels) - held_out, len(fits[0].wanted) + held_out])
    rates = {name: rows / costs for name, costs in measured_costs(fits).items() if costs.all()}
    return {
        "models_finished": 0 if fits[0].run.rehearse else len(dispatcher.in_state("finished")),
        "models_used": 0 if fits[0].run.rehearse else len(counted(fits)),
        "hardware": hardware_of(run, fits[0].run, dispatcher.cores),
        "train_rows": len(questions.labels),
        "test_rows": len(questions.test_qids),
        "workers": workers,
        "rows_per_second": {
            name: {"train": train, "predict": predict} for name, (train, predict) in rates.items()
        },
        "curves": dispatcher.curves,
    }


def conclude(run: Run, fits: Sequence[Fit], facts: Mapping[str, Any]) -> dict[str, Any]:
    """Write run.json for the last time, and say how the run went."""
    if unended := [fit for fit in counted(fits) if fit.state not in ("finished", "stopped")]:
        run.give_up(f"{named(unended)} counted at the last epoch done, as no model finished")
    if missing := facts.get("out_of_fold", {}).get("folds_missing"):
        run.give_up(f"oof.csv lacks the rows of folds {missing}, which no counted model left out")
    record = run.write_record({"threshold": None, **facts})
    if not counted(fits):
        raise KernelError(f"no model was trained, so there is no submission: {run.gave_up[0]}")
    if fits[0].run.rehearse:
        run.clock.log("rehearsed; there is no submission")
        print(
            project(
                record, record["train_rows"], record["test_rows"], run.clock.budget_seconds
            ).table()
        )
        return record
    if facts["threshold_remark"]:
        run.clock.log(facts["threshold_remark"])
    if scores := facts.get("holdout") or facts.get("out_of_fold"):
        best = f"the best threshold, {scores['best_threshold']:.4f}, gives {scores['best_f1']:.4f}"
        run.clock.log(
            f"{'held out' if 'holdout' in facts else 'out of fold'}: F1 {scores['f1']:.4f}; {best}"
        )
    path, tests = (
        run.folder / ("submission.csv" if facts["test_rows"] else "model"),
        facts["test_rows"],
    )
    written = f"wrote {path} from {facts['models_used']} of {len(fits)} models"
    flagged = f"{facts['flagged']:,} of {tests:,} rows are above" if tests else "the threshold is"
    run.clock.log("; ".join([f"{written}: {flagged} {facts['threshold']:.4f}", *run.gave_up]))
    return record
