"""What a run leaves behind: submission.csv, probabilities.csv, oof.csv and run.json."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from quora_kernel.engine.padded import padded_engine
from quora_kernel.runtime.errors import KernelError
from quora_kernel.runtime.output import set_aside, write_csv
from quora_kernel.runtime.run import PREDICTION_FILES, Run
from quora_kernel.tasks.questions import Questions
from quora_kernel.tasks.thresholds import Scored
from quora_kernel.training.dataset import engine_for
from quora_kernel.training.dispatch import Dispatcher, measured_costs, named
from quora_kernel.training.ensemble import by_fold, counted, out_of_fold
from quora_kernel.training.fit import Fit


def oof_columns(questions: Questions, fold_of: np.ndarray, rows: np.ndarray) -> dict[str, Any]:
    qids = [questions.train_qids[row] for row in rows.tolist()]
    return {"row": rows.tolist(), "qid": qids, "fold": fold_of[rows].tolist()}


def submit(fits: Sequence[Fit], questions: Questions, run: Run) -> dict[str, Any]:
    """Average the models, choose the threshold, and write the files."""
    if not fits:  # every model that had predicted has diverged since
        for name in PREDICTION_FILES:
            (run.folder / name).unlink(missing_ok=True)
        return {}
    first = fits[0]
    task = first.task
    tests = len(questions.test_qids)
    predictions = {fit.member: fit.probabilities("wanted") for fit in fits}
    weights = task.tuned_weights(first.labels, by_fold(fits))
    test, seen = np.split(task.blend(predictions, weights), [tests])
    rows, held_out = out_of_fold(fits, weights)
    if len(rows):
        known = Scored(first.labels[rows], held_out)
    else:  # a classifier gives these rows what it would give them unseen
        unseen = not any(map(Fit.is_network, fits))
        known = Scored(first.labels[first.wanted[tests:]], seen, unseen)
    facts = task.decide(test, known) | {"weights": weights}

    if (run.folder / "model/model.json").exists():  # it is not the one behind the new files
        set_aside(run.folder, ["model"], run.aside)
    if tests:
        facts |= task.submit(run.folder, questions, test, facts)
    if len(rows):
        columns = oof_columns(questions, first.fold_of, rows)
        write_csv(run.folder / "oof.csv", columns | task.oof_columns(known.labels, held_out))
        scores = task.held_out_scores(known, facts) | {"rows": len(rows)}
        facts["out_of_fold" if first.run.folds else "holdout"] = scores
    return facts


def training_facts(run: Run, dispatcher: Dispatcher, questions: Questions) -> dict[str, Any]:
    fits = dispatcher.fits
    first = fits[0]
    rows = [len(first.training_rows()), len(first.wanted) + len(first.held_out())]
    rates = {
        name: dict(zip(("train", "predict"), rows / costs, strict=True))
        for name, costs in measured_costs(fits).items()
        if costs.all()
    }
    engine, dtype = engine_for(first.run, run.devices[0], first.cpu_engine)
    engine_name = "padded" if engine is padded_engine else "ragged"
    return {
        "models_finished": len(dispatcher.in_state("finished")),
        "models_used": len(counted(fits)),
        "members": [fit.member.method.name for fit in fits],
        "hardware": f"{run.hardware(dispatcher.cores, dtype)}, {engine_name} engine",
        "train_rows": len(questions.labels),
        "test_rows": len(questions.test_qids),
        "workers": len(dispatcher.devices_for(first)),
        "rows_per_second": rates,
        "fasttext_pass_seconds": run.clock.seconds_beside,
        "curves": dispatcher.curves,
    }


def conclude(run: Run, fits: Sequence[Fit], facts: Mapping[str, Any]) -> dict[str, Any]:
    """Write run.json for the last time, and say how the run went."""
    used = counted(fits)
    if unended := [fit for fit in used if fit.state not in ("finished", "stopped")]:
        run.give_up(f"{named(unended)} counted at the last epoch done, as no model finished")
    missing = sorted({*range(1, fits[0].run.folds + 1)} - {fit.member.fold for fit in used})
    if used and missing:
        run.give_up(f"oof.csv lacks the rows of folds {missing}, which no counted model left out")
    record = run.write_record({"threshold": None, **facts})
    if not used:
        raise KernelError(f"no model was trained, so there is no submission: {run.gave_up[0]}")
    if facts.get("threshold_remark"):
        run.clock.log(facts["threshold_remark"])
    if facts["weights"]:
        run.clock.log(f"the parts' weights: {describe_scores(facts['weights'])}")
    for key, title in (("holdout", "held out"), ("out_of_fold", "out of fold")):
        if key in facts:
            run.clock.log(f"{title}: {describe_scores(facts[key])}")
    path = run.folder / ("submission.csv" if facts["test_rows"] else "model")
    summary = f"wrote {path} from {len(used)} of {len(fits)} models"
    if "flagged" in facts:
        flagged = f"{facts['flagged']:,} of {facts['test_rows']:,} rows"
        summary += f": {flagged} are above {facts['threshold']:.4f}"
    run.clock.log("; ".join([summary, *run.gave_up]))
    return record


def describe_scores(scores: Mapping[str, float]) -> str:
    listed = ", ".join(f"{name} {score:.4f}" for name, score in scores.items() if name != "rows")
    return listed.replace("_", " ").replace("f1", "F1").replace("kendall", "Kendall")
