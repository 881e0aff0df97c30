import csv
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

ROOT = Path(__file__).parent.parent
SMALL = {"hidden": 8, "batch_size": 32, "learning_rate": 0.01, "epochs": 2, "device": "cpu"}
# For tests that are not about the engine: nothing to compile, and one worker.
QUICK = SMALL | {"models": 1, "cores": 1, "engine": "padded", "fasttext_width": 0}


def start(script, folder, *settings, cwd, **options):
    """Start a generated kernel where it can't import the package."""
    cwd.mkdir(exist_ok=True)
    blocker = cwd.parent / "blocker-Jos\xe9"
    blocker.mkdir(exist_ok=True)
    (blocker / "quora_kernel.py").write_text("raise ImportError('not on Kaggle')")
    command = [sys.executable, str(script), *(["--input", str(folder)] if folder else [])]
    command += ["--set", *settings] if settings else []
    environment = os.environ | {"PYTHONPATH": str(blocker), "TMPDIR": str(blocker)}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(command, cwd=cwd, env=environment, **pipes, **options)


def finish(process):
    try:
        output, errors = process.communicate(timeout=120)
    finally:
        process.kill()
    return subprocess.CompletedProcess(process.args, process.returncode, output, errors)


def run(script, folder, *settings, cwd):
    return finish(start(script, folder, *settings, cwd=cwd))


def wait_until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def column(path, name):
    with open(path, newline="", encoding="utf-8") as file:
        return [row[name] for row in csv.DictReader(file)]


def probabilities_in(folder):
    return np.array(column(folder / "probabilities.csv", "probability"), float)


def record_in(folder):
    return json.loads((folder / "run.json").read_text())
