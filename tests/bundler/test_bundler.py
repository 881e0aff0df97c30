"""`quora-kernel bundle`: a bundled script must print what the original prints."""

import os
import subprocess
import sys

import pytest

from quora_kernel.runtime.errors import KernelError
from quora_kernel.workbench.cli import main
from quora_kernel.workbench.kernel_files import bundle
from tests.bundler.support import lay_out, printed

HELPERS = '''"""Helpers."""
import math, time
from os import path as p

SIZE = 3  # why three
max = 70


def clean(text):
    return f"{text.strip()}{SIZE}{max}", p.basename("a/b"), time.gmtime(0).tm_year, math.floor(2.5)


def unused():
    pass


if __name__ == "__main__":
    print("helpers ran")
'''
PROGRAMS = {
    "one name in two files": {
        "main": "import helpers\nSIZE = 9\ndef clean(text):\n    clean = helpers.clean(text)\n"
        "    return clean, SIZE\nprint(clean(' a '), max(1, 2))",
    },
    "aliases": {
        "main": "import helpers as h, json\nfrom helpers import clean as tidy, SIZE as N\n"
        "from time import time\n"
        "p = 1\nprint(tidy('a'), h.SIZE, N, p, time() > 0, json.dumps(1))",
    },
    "stars": {
        "main": "from helpers import *\nfrom math import *\n"
        "print(clean('a'), floor(pi), pow(2, 2), max)",
    },
    "imports in functions and under try": {
        "main": "def f():\n    from helpers import clean\n    import helpers, os\n"
        "    return clean('a'), helpers.SIZE, os.sep\ntry:\n    import rapidfuzz_not\n"
        "except ImportError:\n"
        "    rapidfuzz_not = 0\nprint(f(), rapidfuzz_not)",
    },
    "packages": {
        "main": "import pack.deep\nfrom pack import other, VERSION\nfrom loose import part\n"
        "print(pack.deep.VALUE, other.VALUE, VERSION, part.NAME)",
        "pack_in___init__": "VERSION = 1\nprint('first')",
        "pack_in_deep": "from . import other\nfrom .other import VALUE as V\n"
        "VALUE = V + other.VALUE",
        "pack_in_other": "VALUE = 2",
        "loose_in_part": "NAME = __name__",
    },
    "a cycle, and the order of effects": {
        "main": "print(0)\nimport one\nprint(one.f(), one.TABLE)",
        "one": "import two\nTABLE = {}\nTABLE['a'] = 1\ndef f():\n    return two.g()\nX = 5\n"
        "print(1)",
        "two": "import one\ndef g():\n    return one.X\nprint(2)",
    },
    "scopes": {
        "main": "import other\nsize = count = 1\nclass A:\n    size = size + 1\n"
        "print(A.size, other.A.size, other.bump(), other.bump(), count, other.squares)",
        "other": "size, count = 5, 0\nclass A:\n    size = size + 1\n"
        "    def f(self, size=size): return size\n"
        "def bump():\n    global count\n    count += 1\n    return count, f'''\n"
        "{size!r:>{size}}'''\n"
        "squares = [size * size for size in range(size)]",
    },
    "text that is not ASCII": {
        "main": "import re\n# caf\xe9\n"
        'TABLE = {"\u2019": "\'", "\\\\\xe9": r"[\u2019\\d]", "\U0001f600": f"{1}\u4e2d"}; '
        'X = rf"\\d\xe9{2}"\n'
        "print(TABLE, X)",
    },
    "as Windows saves it": {
        "main": b"\xef\xbb\xbffrom helpers import clean\r\nTEXT = '''a\r\nimport os\r\n'''\r\n"
        b"print(clean(TEXT))\r\n",
    },
    "a renamed function's own name, and a quote in an f-string": {
        "main": "def clean(): pass\nimport steps\nprint(steps.STEPS['clean']('it\u2019s'))",
        "steps": "def clean(t): return f\"{t.replace('\u2019', '')}?\"\n"
        "STEPS = {clean.__name__: clean}",
    },
    "a main guard and future imports": {
        "main": "from __future__ import annotations\nx: Later = 1\ndef main():\n    print(x, y)\n"
        "if __name__ == '__main__':\n    y = 2\n    main()",
    },
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_bundle_prints_what_its_script_prints(name, tmp_path):
    script = lay_out(tmp_path / "source", helpers=HELPERS, **PROGRAMS[name])
    bundled = bundle(script, tmp_path / "dist")
    assert printed(bundled) == printed(script) != ""
    assert bundled.read_bytes().isascii()


def test_comments_and_unused_code_stay_and_a_modules_main_guard_goes(tmp_path):
    source = "from helpers import clean\n\n# The point.\nprint(clean('a'))\n"
    script = lay_out(tmp_path, helpers=HELPERS, main=source)
    main(["bundle", str(script), "--output", str(tmp_path / "dist")])
    text = (tmp_path / "dist/main.py").read_text()
    assert all(kept in text for kept in ("# why three", "# The point.", "def unused"))
    assert "helpers ran" not in text


@pytest.mark.skipif(os.name == "nt", reason="Windows has no shebangs")
def test_an_executable_script_gives_an_executable_bundle(tmp_path):
    source = f'#!{sys.executable}\n# Mine.\n"""Text."""\nimport helpers\nprint(__doc__)'
    script = lay_out(tmp_path, helpers=HELPERS, main=source)
    script.chmod(0o755)
    assert subprocess.check_output([bundle(script, tmp_path / "dist")], text=True) == "Text.\n"


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("import helpers\nprint(helpers)", r"main.py:2: a flat script has no module helpers"),
        ("from helpers import absent\nabsent()", r"main.py:1: helpers defines no 'absent'"),
        ("import importlib\nimportlib.import_module('helpers')", r"main.py:2: a dynamic import"),
        (
            "def f():\n    import rapidfuzz",
            r"main.py:2: rapidfuzz is not among .* --package rapidfuzz",
        ),
        (
            "try:\n    import rapidfuzz\nexcept KeyError:\n    pass",
            r"main.py:2: rapidfuzz is not among",
        ),
        ("from files import HERE\nprint(HERE)", r"files.py:1: __file__ has no meaning"),
        ("if False:\n    import noisy", r"main.py:2: noisy.py:1 does something as it is imported"),
        ("from . import helpers", r"main.py:1: a relative import"),
        ("\ncaf\xe9 = 1", r"main.py:2: a name here is not ASCII"),
        ("def (", r"main.py:1: invalid syntax"),
    ],
)
def test_what_cannot_be_inlined_is_an_error_with_file_and_line(source, message, tmp_path):
    with pytest.raises(KernelError, match=message):
        bundle(
            lay_out(
                tmp_path, main=source, helpers=HELPERS, files="HERE = __file__", noisy="print(1)"
            ),
            tmp_path / "dist",
        )


def test_the_user_may_vouch_for_a_package_and_the_script_is_never_overwritten(tmp_path):
    script = lay_out(tmp_path, main="import lightgbm, rapidfuzz\n")
    assert (
        "import lightgbm, rapidfuzz" in bundle(script, tmp_path / "dist", ["rapidfuzz"]).read_text()
    )
    with pytest.raises(KernelError, match="written over itself"):
        bundle(script, tmp_path, ["rapidfuzz"])
