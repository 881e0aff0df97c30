"""What the generated file does when time runs out or something breaks."""

import math
import os
import signal
from functools import partial

import psutil
import pytest
import torch

from quora_kernel.data.preparation import open_store
from quora_kernel.data.questions import read_questions
from quora_kernel.pipeline import run_recipe
from quora_kernel.runtime.clock import Clock
from quora_kernel.runtime.errors import KernelError
from quora_kernel.runtime.output import write_csv
from quora_kernel.training import hardware
from quora_kernel.workbench.catalogue import load_recipe
from quora_kernel.workbench.scoring import score
from tests.support import QUICK, finish, record_in, run, start, wait_until

DIVERGE = "members = [replace(members[0], method=replace(members[0].method, learning_rate=1e9))]"


def sabotaged(kernel, folder, code):
    """The kernel, with `code` run at the start of each epoch's job."""
    anchor = "        settle_worker(device, threads)\n"
    source = kernel.read_text()
    assert source.count(anchor) == 1
    (folder / "kernel.py").write_text(source.replace(anchor, "".join(f"        {line}\n" for line in code) + anchor))
    return folder / "kernel.py"


def test_a_tight_budget_ends_in_time_with_a_submission(kernel, demo, tmp_path):
    done = run(kernel, demo, "budget_seconds=20", "epochs=100000", "models=3", cwd=tmp_path / "out")
    record = record_in(tmp_path / "out")
    assert done.returncode == 0
    assert record["seconds"] < 20
    assert record["gave_up"][0].startswith("model 1 stopped after")
    assert record["gave_up"][1] == "models 2, 3 not started, to keep to the budget"
    assert all(message in done.stdout for message in record["gave_up"])
    assert score(tmp_path / "out/submission.csv", demo / "solution.csv")["f1"] > 0.8


def test_a_budget_too_small_for_preparation_fails_and_sets_the_old_submission_aside(kernel, demo, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/submission.csv").write_text("old")
    done = run(kernel, demo, "budget_seconds=0.1", cwd=tmp_path / "out")
    assert (done.returncode, done.stderr) == (1, "error: budget_seconds = 0.1 does not even cover preparation\n")
    assert not (tmp_path / "out/submission.csv").exists()
    assert (tmp_path / "out/earlier-runs/1/submission.csv").read_text() == "old"


def test_models_that_fail_are_left_out_and_the_others_count(kernel, demo, tmp_path):
    faults = [
        "if members[0].number == 1 and epoch == 1: os.kill(os.getpid(), signal.SIGKILL)",
        f"if members[0].number == 2: {DIVERGE}",
        "if members[0].number == 4: raise MemoryError('no room')",
    ]
    done = run(sabotaged(kernel, tmp_path, faults), demo, "models=4", cwd=tmp_path / "out")
    record = record_in(tmp_path / "out")
    assert (done.returncode, record["models_finished"], record["models_used"]) == (0, 1, 1)
    assert record["gave_up"] == [
        "model 1 left out: its worker died, perhaps for lack of memory",
        "model 2 left out: diverged",
        "model 4 left out: MemoryError: no room",
    ]
    assert "raise MemoryError('no room')" in done.stdout  # the traceback has its source line
    assert score(tmp_path / "out/submission.csv", demo / "solution.csv")["f1"] > 0.8


def test_an_engine_that_fails_every_model_gives_way_to_a_plainer_one(kernel, demo, tmp_path):
    script = sabotaged(kernel, tmp_path, ["if task.engine == 'stacked': raise RuntimeError('illegal access')"])
    script.write_text(script.read_text().replace('if task.engine != "stacked":', "if True:"))  # no probe
    done = run(script, demo, "engine=stacked", cwd=tmp_path / "out")
    assert "WARNING: no model could be trained on 1 CPU core, stacked engine" in done.stdout
    assert (done.returncode, record_in(tmp_path / "out")["models_finished"]) == (0, 1)
    on_gpu = hardware.Hardware("cuda", "T4", "padded", torch.float16, 4, ("cuda:0",))
    assert hardware.fallback(on_gpu, load_recipe().run).device == "cpu"


def test_a_broken_gensim_gets_one_line(kernel, demo, tmp_path):
    (tmp_path / "blocker").mkdir()
    (tmp_path / "blocker/gensim.py").write_text("raise ValueError('numpy.dtype size changed')")
    done = run(kernel, demo, "fasttext_width=8", cwd=tmp_path / "out")
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert "fastText could not be trained: ValueError('numpy.dtype size changed')" in done.stderr


def test_no_trained_model_means_no_submission_and_a_failure(kernel, demo, tmp_path):
    fault = f"if epoch: {DIVERGE}"
    done = run(sabotaged(kernel, tmp_path, [fault]), demo, cwd=tmp_path / "out")
    assert done.returncode == 1
    assert done.stderr == "error: no model was trained, so there is no submission: model 1 left out: diverged\n"
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["run.json"]


@pytest.mark.parametrize("how", ["kill", "ctrl-c"])
def test_an_interrupted_run_leaves_a_whole_file_and_no_worker(how, kernel, demo, tmp_path):
    heed_ctrl_c = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # a shell's background jobs ignore it
    process = start(kernel, demo, "epochs=100000", cwd=tmp_path / "out", start_new_session=True, preexec_fn=heed_ctrl_c)
    try:
        wait_until((tmp_path / "out/submission.csv").exists)
        children = psutil.Process(process.pid).children(recursive=True)
    finally:
        os.killpg(process.pid, signal.SIGINT) if how == "ctrl-c" else process.kill()
    done = finish(process)  # returns only when no child holds the pipes any more
    assert done.returncode == (130 if how == "ctrl-c" else -signal.SIGKILL)
    assert "Traceback" not in done.stderr
    assert children
    wait_until(lambda: not any(child.is_running() and child.status() != "zombie" for child in children), 10)
    assert not list((tmp_path / "blocker").glob("quora-kernel-*"))
    assert score(tmp_path / "out/submission.csv", demo / "solution.csv")["f1"] > 0.5


def test_a_failed_write_leaves_the_last_whole_file(tmp_path):
    write_csv(tmp_path / "table.csv", {"a": [1], "b": [2]})
    with pytest.raises(ValueError, match="shorter"):
        write_csv(tmp_path / "table.csv", {"a": [3, 4], "b": [5]})
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"table.csv": "a,b\n1,2\n"}


def test_bad_input_gets_one_line_and_no_traceback(kernel, own_demo, tmp_path):
    (own_demo / "train.csv").write_text("qid,question_text,target\na,Why?,maybe\n")
    done = run(kernel, own_demo, cwd=tmp_path / "out")
    expected = f"error: {own_demo / 'train.csv'}, line 2: the label 'maybe' is neither 0 nor 1\n"
    assert (done.returncode, done.stderr) == (1, expected)


def test_files_and_the_output_are_checked_before_any_work(own_demo, tmp_path, capsys):
    recipe = load_recipe(settings=QUICK | {"input": str(own_demo), "output": str(tmp_path)})
    with pytest.raises(KernelError, match="can't write the output"):
        run_recipe(recipe.changed({"output": str(own_demo / "train.csv/out")}))
    next(own_demo.rglob("*.vec")).unlink()
    with pytest.raises(KernelError, match=r"1M.vec: the file is missing"):
        run_recipe(recipe)
    assert not capsys.readouterr().out


def test_a_gpu_that_fails_its_first_operation_means_the_cpu(monkeypatch, capsys):
    def fail(*_):
        raise RuntimeError("no kernel image is available")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.nn.GRU, "to", fail)
    chosen = hardware.choose_hardware(load_recipe().run, Clock(math.inf))
    assert (chosen.device, chosen.engine) == ("cpu", "ragged")
    assert "THE GPU IS UNUSABLE, SO THIS RUN IS ON THE CPU: no kernel image" in capsys.readouterr().out


def test_the_cache_follows_the_inputs_and_stays_out_of_kaggles_output(own_demo, tmp_path):
    def store_for(cache):
        recipe = load_recipe(settings={"cache": str(cache)})
        return open_store(recipe, read_questions(own_demo), own_demo, tmp_path / "scratch", Clock(math.inf)).folder

    folders = [store_for(tmp_path / "cache"), store_for(tmp_path / "cache")]
    for path in (own_demo / "test.csv", next(own_demo.rglob("glove*.txt"))):
        path.write_text(path.read_text().replace("cats", "bats"))
        folders.append(store_for(tmp_path / "cache"))
    assert folders[0] == folders[1]
    assert len(set(folders)) == 3
    assert store_for("/kaggle/working/cache") == tmp_path / "scratch"
