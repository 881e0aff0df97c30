"""What the generated file does when time runs out or something breaks."""

import os
import signal
from functools import partial

import psutil
import pytest
import torch

from quora_kernel.runtime.clock import Clock
from quora_kernel.runtime.devices import usable_devices
from quora_kernel.runtime.errors import KernelError
from quora_kernel.runtime.output import claimed, replacing, write_csv
from quora_kernel.training.planning import places_for
from quora_kernel.training.trainer import network_epochs
from quora_kernel.workbench.catalogue import load_recipe, run_recipe
from quora_kernel.workbench.scoring import score
from tests.support import QUICK, finish, record_in, run, start, wait_until

DIVERGE = "model.loss = lambda logits, rows: logits.sum() * math.nan"


def edited(kernel, folder, anchor, code):
    """The kernel, with the lines of `code` before the line that starts with `anchor`."""
    source = kernel.read_text()
    assert source.count(anchor) == 1
    indent = anchor.removesuffix(anchor.lstrip())
    added = "".join(f"{indent}{line}\n" for line in code)
    (folder / "kernel.py").write_text(source.replace(anchor, added + anchor))
    return folder / "kernel.py"


def sabotaged(kernel, folder, code):
    """With `code` run at the start of each epoch. Model 1 has the seed 0."""
    return edited(kernel, folder, "        rng = np.random.default_rng([model.seed, epoch])", code)


def test_a_tight_budget_stops_training_and_leaves_a_submission(kernel, demo, tmp_path):
    done = run(kernel, demo, "budget_seconds=15", "epochs=100000", "models=3", cwd=tmp_path / "out")
    record = record_in(tmp_path / "out")
    assert done.returncode == 0
    assert record["gave_up"][0].startswith("model 1 stopped after")
    assert record["gave_up"][1] == "models 2, 3 not started, to keep to the budget"
    assert all(message in done.stdout for message in record["gave_up"])
    assert score(tmp_path / "out/submission.csv", demo / "solution.csv")["f1"] > 0.8


def test_a_budget_too_small_for_preparation_fails_and_sets_the_old_submission_aside(
    kernel, demo, tmp_path
):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/submission.csv").write_text("old")
    done = run(kernel, demo, "budget_seconds=0.1", cwd=tmp_path / "out")
    assert (done.returncode, done.stderr) == (
        1,
        "error: budget_seconds = 0.1 does not even cover preparation\n",
    )
    assert not (tmp_path / "out/submission.csv").exists()
    assert (tmp_path / "out/earlier-runs/1/submission.csv").read_text() == "old"


def test_models_that_fail_are_left_out_and_the_others_count(kernel, demo, tmp_path):
    faults = [
        "if model.seed == 0 and epoch: os.kill(os.getpid(), signal.SIGKILL)",
        f"if model.seed == 1: {DIVERGE}",
        "if model.seed == 3: raise MemoryError('no room')",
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


def test_a_worker_that_hangs_is_cut_off_and_the_last_line_says_so(kernel, demo, tmp_path):
    script = sabotaged(kernel, tmp_path, ["if epoch: time.sleep(1000)"])
    # The budget runs out once there is something to submit, however slow the machine.
    script = edited(script, tmp_path, "            decision = submit(", ["run.clock.cutoff = 0"])
    done = run(script, demo, cwd=tmp_path / "out")
    assert done.returncode == 0
    assert done.stdout.endswith(
        "; model 1 cut off, to keep to the budget; "
        "model 1 counted at the last epoch done, as no model finished\n"
    )


@pytest.mark.parametrize(("recipe", "models"), [("stats-gru", 1), ("stats-gru+tfidf", 2)])
def test_a_gpu_that_fails_every_network_gives_way_even_if_a_classifier_has_trained(
    recipe, models, demo, in_process, tmp_path, monkeypatch
):
    def move(tensor, *to, real=torch.Tensor.to, **how):
        if to == ("cuda:0",):
            raise RuntimeError("CUDA error")
        return real(tensor, *to, **how)

    monkeypatch.setattr("quora_kernel.runtime.run.usable_devices", lambda *_: ["cuda:0"])
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: "T4")
    monkeypatch.setattr(torch.Tensor, "to", move)
    settings = {"models": models, "input": str(demo), "output": str(tmp_path)}
    record = run_recipe(load_recipe(recipe, settings=QUICK | settings))
    assert record["gave_up"][1] == "WARNING: model 1 could not be trained; trying the CPU"
    assert (record["models_finished"], record["models_used"]) == (models, models)
    assert record["device"] == "cpu"


def test_a_network_that_fails_only_on_the_gpu_trains_on_the_cpu_after_the_others(
    demo, in_process, tmp_path, monkeypatch
):
    def epochs(fit, device, pacer):
        if device != "cpu" and fit.member.method.name == "pme-ema":
            raise RuntimeError("no kernel for this device")
        return network_epochs(fit, "cpu", pacer)

    monkeypatch.setattr("quora_kernel.runtime.run.usable_devices", lambda *_: ["cuda:0"])
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: "T4")
    monkeypatch.setattr("quora_kernel.training.planning.network_epochs", epochs)
    settings = {"models": 2, "input": str(demo), "output": str(tmp_path)}
    record = run_recipe(load_recipe("stats-gru+pme-ema", settings=QUICK | settings))
    assert record["gave_up"][1] == "WARNING: model 2 could not be trained; trying the CPU"
    assert record["models_used"] == 2


def test_a_second_run_into_a_folder_is_refused_and_touches_nothing(demo, tmp_path):
    (tmp_path / "submission.csv").write_text("the first run's")
    with claimed(tmp_path), pytest.raises(KernelError, match="another run is using it"):
        run_recipe(load_recipe(settings={"input": str(demo), "output": str(tmp_path)}))
    assert [path.name for path in tmp_path.iterdir()] == ["submission.csv"]


def test_a_full_disk_is_named(tmp_path):
    with (
        pytest.raises(
            KernelError, match=r"can't write .*x.npy, on a disk with .* MB free: 30 requested"
        ),
        replacing(tmp_path / "x.npy"),
    ):
        raise OSError("30 requested and 5 written")


def test_more_cores_than_any_use_are_refused_at_once(monkeypatch):
    monkeypatch.setattr("quora_kernel.runtime.devices.cpu_count", lambda: 2)
    with pytest.raises(KernelError, match="cores is 1024, but this machine has 2"):
        run_recipe(load_recipe(settings={"cores": 1024}))


def test_no_trained_model_means_no_submission_and_a_failure(kernel, demo, tmp_path):
    fault = f"if epoch: {DIVERGE}"
    done = run(sabotaged(kernel, tmp_path, [fault]), demo, cwd=tmp_path / "out")
    assert done.returncode == 1
    assert (
        done.stderr
        == "error: no model was trained, so there is no submission: model 1 left out: diverged\n"
    )
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["run.json"]


@pytest.mark.parametrize("how", ["kill", "ctrl-c"])
def test_an_interrupted_run_leaves_a_whole_file_and_no_worker(how, kernel, demo, tmp_path):
    # A shell's background jobs ignore it.
    heed_ctrl_c = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    process = start(
        kernel,
        demo,
        "epochs=100000",
        cwd=tmp_path / "out",
        start_new_session=True,
        preexec_fn=heed_ctrl_c,
    )
    try:
        wait_until((tmp_path / "out/submission.csv").exists)
        children = psutil.Process(process.pid).children(recursive=True)
    finally:
        os.killpg(process.pid, signal.SIGINT) if how == "ctrl-c" else process.kill()
    done = finish(process)  # returns only when no child holds the pipes any more
    assert done.returncode == (130 if how == "ctrl-c" else -signal.SIGKILL)
    assert "Traceback" not in done.stderr
    assert children
    wait_until(
        lambda: not any(child.is_running() and child.status() != "zombie" for child in children), 10
    )
    assert not list((tmp_path / "blocker-Jos\xe9").glob("quora-kernel-*"))
    assert score(tmp_path / "out/submission.csv", demo / "solution.csv")["f1"] > 0.5


def test_a_failed_write_leaves_the_last_whole_file(tmp_path):
    write_csv(tmp_path / "table.csv", {"a": [1], "b": [2]})
    with pytest.raises(ValueError, match="shorter"):
        write_csv(tmp_path / "table.csv", {"a": [3, 4], "b": [5]})
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {
        "table.csv": "a,b\n1,2\n"
    }


def test_bad_input_gets_one_line_and_no_traceback(kernel, own_demo, tmp_path):
    (own_demo / "train.csv").write_text("qid,question_text,target\na,Why?,maybe\n")
    done = run(kernel, own_demo, cwd=tmp_path / "out")
    expected = f"error: {own_demo / 'train.csv'}, line 2: the label 'maybe' is neither 0 nor 1; "
    expected += "`quora-kernel init` finds the settings for other labels, such as `positive`\n"
    assert (done.returncode, done.stderr) == (1, expected)


def test_files_and_the_output_are_checked_before_any_work(own_demo, tmp_path, capsys):
    recipe = load_recipe(settings=QUICK | {"input": str(own_demo), "output": str(tmp_path)})
    with pytest.raises(KernelError, match="can't write the output"):
        run_recipe(recipe.changed({"output": str(own_demo / "train.csv/out")}))
    next(own_demo.rglob("*.vec")).unlink()
    with pytest.raises(KernelError, match=r"1M.vec: the file is missing"):
        run_recipe(recipe)
    assert not capsys.readouterr().out


def test_every_gpu_is_used_but_one_that_fails_its_first_operation(monkeypatch, capsys):
    def move(gru, device, dtype):
        if device == "cuda:1":
            raise RuntimeError("no kernel image is available")
        return lambda inputs: [inputs]

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 3)
    monkeypatch.setattr(torch.nn.GRU, "to", move)
    monkeypatch.setattr(torch, "ones", lambda *_, **__: torch.zeros(1))
    recipe = load_recipe()
    devices = usable_devices(recipe.run, Clock())
    places = places_for("abcd", devices, recipe.run, recipe.members())
    assert list(places.values()) == ["cuda:0", "cuda:2"]
    assert (
        "THE GPU cuda:1 IS UNUSABLE, SO THIS RUN GOES WITHOUT IT: no kernel image"
        in capsys.readouterr().out
    )


@pytest.mark.parametrize(("cores", "models", "workers"), [(1, 3, 1), (2, 3, 2), (2, 1, 1)])
def test_there_is_a_worker_for_each_core_that_has_a_model(
    cores, models, workers, demo, in_process, tmp_path
):
    settings = {"cores": cores, "models": models, "input": str(demo), "output": str(tmp_path)}
    assert run_recipe(load_recipe(settings=QUICK | settings | {"epochs": 1}))["workers"] == workers
