import ast
import json
import os
import re
import shutil
import subprocess
import sys

import nbformat
import pytest

from quora_kernel.runtime.errors import KernelError
from quora_kernel.workbench.bundler import Bundle
from quora_kernel.workbench.catalogue import load_recipe, recipe_names
from quora_kernel.workbench.kernel_files import build, kernel_source
from quora_kernel.workbench.scoring import score
from tests.support import QUICK, ROOT, run


def bundled(tmp_path, **modules):
    root = tmp_path / "own"
    root.mkdir()
    for name, source in {"__init__": "", **modules}.items():
        (root / f"{name}.py").write_text(source, "utf-8")
    bundle = Bundle(root)
    bundle.add("own.main")
    return "\n".join([*bundle.import_lines(), bundle.body()])


def test_strings_comments_and_future_imports_survive(tmp_path):
    text = "one\nimport os\n\n\n\n  from own.main import x \\\\ \n"
    script = bundled(
        tmp_path,
        __init__="VERSION = 3\n",
        helper=f'"""About."""\nfrom __future__ import annotations\nimport math\nTEXT: Later = """{text}"""  # why\n',
        unused="UNUSED = 1\n",
        main="import math\nfrom .helper import (\n    TEXT,\n)\nRESULT = TEXT, math.floor(2.5)\n",
    )
    names = {}
    exec(script, names)
    assert (names["RESULT"], names["VERSION"]) == ((text.replace("\\\\", "\\"), 2), 3)
    assert "# why" in script
    assert "# About." in script
    assert "UNUSED" not in script


def test_a_package_that_kaggle_lacks_may_be_optional(tmp_path):
    names = {}
    exec(bundled(tmp_path, main="try:\n    import not_there\nexcept ImportError:\n    not_there = 0\n"), names)
    assert names["not_there"] == 0


@pytest.mark.parametrize(
    ("main", "message"),
    [
        ("from own.helper import a\n\ndef b(): pass", r"main.py:3: 'b' is also defined at own/helper.py:3"),
        ("from own.helper import a\nif a:\n    b = 1", r"main.py:2: 'b' is also defined"),
        ("from own.helper import a\nimport numpy as os", r"main.py:2: 'os' is also defined at own/helper.py:1"),
        ("\nmax = 3", r"main.py:2: 'max' would hide the built-in"),
        ("from own.loop import c", r"loop.py:1: a cycle .* own.main -> own.loop -> own.main"),
        ("from own.helper import a as c", r"main.py:1: import our own code at the top, unaliased"),
        ("import own.helper", r"main.py:1: import our own code"),
        ("def f():\n    from own.helper import a", r"main.py:2: import our own code"),
        ("from own import helper", r"main.py:1: own defines no 'helper'"),
        ("from own.helper import *", r"main.py:1: name what you import"),
        ("from own.absent import a", r"main.py:1: own.absent is no module"),
        ("import importlib\nimportlib.import_module('own.helper')", r"main.py:2: a dynamic import"),
        ("def f():\n    import rapidfuzz", r"main.py:2: rapidfuzz is not among"),
        ("try:\n    import rapidfuzz\nexcept KeyError:\n    pass", r"main.py:2: rapidfuzz is not among"),
        ("try:\n    import os\nexcept ImportError:\n    import rapidfuzz", r"main.py:4: rapidfuzz is not among"),
        ("print(__file__)", r"main.py:1: __file__ means something else"),
        ("import os; x = 1", r"main.py:1: give the import a line of its own"),
        ("\n# caf\xe9", r"main.py:2: not ASCII"),
        ("def (", r"main.py:1: invalid syntax"),
    ],
)
def test_what_cannot_be_inlined_is_an_error_with_file_and_line(main, message, tmp_path):
    with pytest.raises(KernelError, match=message):
        bundled(tmp_path, main=main, helper="import os\na = 1\nb = 2\n", loop="from own.main import d\nc = 1\n")


@pytest.mark.parametrize("name", [*recipe_names(), "pme-ema+lstm-conv"])
def test_a_kernel_is_flat_and_holds_only_its_own_networks(name):
    recipe = load_recipe(name, settings={"cache": 'caf\xe9 "\n\U0001f600'})
    source = kernel_source(recipe)
    assert source.isascii()
    assert not re.search(r"\b(base64|exec\(|meta_path|workbench|(from|import) quora_kernel)", source)
    networks = {method.network.__name__ for method in recipe.methods}
    assert set(re.findall(r"^class (StatsGru|PmeGru|LstmConv)\b", source, re.MULTILINE)) == networks
    assert ("def lstm_gates" in source) == ("LstmConv" in networks)
    settings = next(node.value for node in ast.parse(source).body if ast.unparse(node).startswith("SETTINGS"))
    assert settings.lineno < 100
    assert load_recipe(name).changed(ast.literal_eval(settings)) == recipe


def test_a_build_is_the_same_each_time_and_its_files_agree(tmp_path):
    for seed in "12":
        command = [sys.executable, ROOT / "build_kernel.py", "--output", seed, "--kernel-id", "me/six-grus"]
        subprocess.run(command, cwd=tmp_path, env=os.environ | {"PYTHONHASHSEED": seed}, check=True)
    first, second = ({path.name: path.read_text("ascii") for path in (tmp_path / seed).iterdir()} for seed in "12")
    assert first == second
    notebook = nbformat.reads(first["kernel.ipynb"], 4)
    assert [cell.source for cell in notebook.cells] == [first["kernel.py"]]
    assert notebook.metadata.kernelspec.name == "python3"
    assert json.loads(first["kernel-metadata.json"]) == {
        "id": "me/six-grus", "title": "six grus", "code_file": "kernel.py", "language": "python",
        "kernel_type": "script", "is_private": True, "enable_internet": False, "enable_gpu": True,
        "machine_shape": "NvidiaTeslaT4", "competition_sources": ["quora-insincere-questions-classification"],
    }  # fmt: skip


def test_a_wrong_kernel_id_writes_nothing(tmp_path):
    with pytest.raises(KernelError, match="OWNER/SLUG"):
        build(load_recipe(), tmp_path, "no-owner")
    assert not list(tmp_path.iterdir())


def test_the_example_of_adding_a_network(demo, tmp_path):
    shutil.copytree(ROOT / "quora_kernel", tmp_path / "quora_kernel")
    shutil.copy(ROOT / "build_kernel.py", tmp_path)
    files = re.findall(
        r"`(quora_kernel/\S+\.py)`:\n\n```python\n(.*?)```", (ROOT / "docs/extending.md").read_text(), re.DOTALL
    )
    assert len(files) == 2
    for name, source in files:
        (tmp_path / name).write_text(source)
    settings = [f"{key}={json.dumps(value)}" for key, value in QUICK.items()]
    subprocess.run(
        [sys.executable, "build_kernel.py", "--recipe", "mean-lstm", "--set", *settings], cwd=tmp_path, check=True
    )
    assert run(tmp_path / "dist/kernel.py", demo, "engine=ragged", "epochs=4", cwd=tmp_path / "out").returncode == 0
    assert score(tmp_path / "out/submission.csv", demo / "solution.csv")["f1"] > 0.8
