import re
import subprocess
import sys
import sysconfig
import venv

import pytest

from quora_kernel import __version__
from quora_kernel.workbench import api
from quora_kernel.workbench.cli import main
from quora_kernel.workbench.validation.plots import plot_decisions
from tests.support import ROOT

MAIN = "from quora_kernel.workbench.cli import main; main()"


def run_python(code, *arguments):
    """What it prints, and the packages that it imports."""
    command = [sys.executable, "-X", "importtime", "-c", code, *arguments]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True)
    packages = set(re.findall(r"\| +(\w+)", done.stderr))
    assert "quora_kernel" in packages
    return done.stdout, packages


@pytest.mark.parametrize(
    ("arguments", "shown"),
    [("--help", "dry-run"), ("--version", __version__), ("dry-run --help", "--python PATH")],
)
def test_help_and_version_load_no_slow_library(arguments, shown):
    output, packages = run_python(MAIN, *arguments.split())
    assert shown in output
    assert not packages & {"torch", "numba", "pandas", "sklearn", "matplotlib"}


def test_the_api_loads_validation_only_when_it_is_used():
    _, packages = run_python("from quora_kernel.workbench.api import build")
    assert not packages & {"sklearn", "matplotlib"}
    assert [getattr(api, name).__name__ for name in api.__all__] == api.__all__


def test_a_dry_run_uses_another_environment_by_a_relative_link(
    kernel, demo, tmp_path, monkeypatch, capfd
):
    monkeypatch.chdir(tmp_path)
    venv.create("other", symlinks=True)
    (packages,) = tmp_path.glob("other/lib/*/site-packages")
    (packages / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    edited = tmp_path / "kernel.py"
    edited.write_text(kernel.read_text() + "\nimport sys\nprint('Prefix:', sys.prefix)\n")

    files = ["--kernel", "kernel.py", "--input", str(demo)]
    sizes = ["--train-rows", "900", "--test-rows", "300"]
    main(["dry-run", "--python", "other/bin/python", *files, *sizes])
    output = capfd.readouterr().out
    assert f"Prefix: {tmp_path / 'other'}\n" in output
    assert "The submission is valid" in output


@pytest.mark.parametrize("name", ["missing", "folder", "text", "garbled", "silent", "failing"])
def test_a_path_that_is_no_interpreter_gets_one_line(kernel, demo, tmp_path, capfd, name):
    (tmp_path / "folder").mkdir()
    (tmp_path / "text").write_text("words")
    programs = {
        "garbled": "words",
        "silent": "#!/bin/sh",
        "failing": "#!/bin/sh\necho no >&2; false",
    }
    for program, text in programs.items():
        (tmp_path / program).write_text(text)
        (tmp_path / program).chmod(0o755)
    with pytest.raises(api.KernelError, match=rf"\A.*{name} is not a working Python .*\Z"):
        api.dry_run(kernel, demo, python=tmp_path / name)
    assert capfd.readouterr().err == ""


def test_a_dry_run_takes_a_kernel_with_fewer_settings(kernel, demo, tmp_path):
    edited = tmp_path / "kernel.py"
    optional = r'(?m)^    "(cache|rehearse|vectors|save|threshold)":.*\n'
    text, removed = re.subn(optional, "", kernel.read_text())
    assert removed
    edited.write_text(text)
    assert api.dry_run(edited, demo).scores["best_f1"] > 0.5


@pytest.mark.filterwarnings("error::FutureWarning")
def test_a_studys_figures_use_nothing_that_is_deprecated():
    study = api.open_study(ROOT / "tests/format-1-best")
    assert len(api.plot_study(study).axes) == 4
    assert plot_decisions(study).axes[1].get_title() == "Calibration"
