"""A bundle behaves as its files did, or is refused with the file and line."""

import pytest

from quora_kernel.runtime.errors import KernelError
from quora_kernel.workbench.kernel_files import bundle
from tests.bundler.support import lay_out, printed

REGISTRY = """
class Step:
    known = []
    def __init_subclass__(cls):
        Step.known.append(cls.__name__)
"""
CONFIG = "from dataclasses import dataclass\n@dataclass\nclass Config:\n    size: int = 1\n"
ALIKE = {
    "classes that register themselves": {
        "main": "import steps\nfrom base import Step\nclass Lower(Step): pass\n"
        "print(Step.known, [one.__name__ for one in Step.__subclasses__()])",
        "base": REGISTRY,
        "steps": "from base import Step\nclass Lower(Step): pass\nclass Strip(Step): pass",
    },
    "docstrings": {
        "main": '"""Usage: caf\xe9."""\nimport a, b\nprint(__doc__, a.DOC, b.DOC)',
        "a": '"""Of a.\n\n    Indented.\n"""\nDOC = __doc__',
        "b": "DOC = __doc__",
    },
    "a local module with the name of one of Python's": {
        "main": "import statistics, time, json\n"
        "print(statistics.mean([1]), time.gmtime(0), json.dumps(1))",
        "statistics": "def mean(values): return 'mine'",
        "time": "raise SystemExit('a built-in module comes first')",
        "json_in_notes": "",
    },
    "a star that follows __all__": {
        "main": "hidden = 'mine'\nfrom a import *\nprint(hidden, _listed, max(1, 2))",
        "a": "__all__ = ['_listed']\n_listed = hidden = max = 'of a'",
    },
    "a star that replaces a name, and a name that replaces a star's": {
        "main": "size = 1\nfrom a import *\nprint(size, width)\nwidth *= 2\nfrom b import *\n"
        "print(size, width, area())",
        "a": "size = 2\nwidth = 3\ndef area(): return size * width",
        "b": "size = 4",
    },
    "a library's star, through a module": {
        "main": "e = 1\nfrom a import *\nprint(e, floor(pi), pow(2, 2))\nimport b",
        "a": "from math import *",
        "b": "print(pow(2, 2))",
    },
    "a star that loads a package's modules": {
        "main": "from pack import *\nprint(part.SIZE)",
        "pack_in___init__": "__all__ = ['part']",
        "pack_in_part": "SIZE = 1\nprint('loaded')",
    },
    "a package that uses its module by name": {
        "main": "import pack\nprint(pack.BOTH)",
        "pack_in___init__": "from .part import A\nBOTH = A, part.B",
        "pack_in_part": "A = 1\nB = 2",
    },
    "a setting changed between two imports": {
        "main": "import config, a\nconfig.SIZE = 2\nimport b\n"
        "print(a.size(), b.size(), config.SIZE)",
        "config": "SIZE = 1",
        "a": "from config import SIZE\ndef size(): return SIZE",
        "b": "from config import SIZE\ndef size(): return SIZE",
    },
    "a function replaced in the module that imported it": {
        "main": "import a, b\na.clean = str.upper\nprint(a.run(), b.clean('x'))",
        "a": "from b import clean\ndef run(): return clean('x')",
        "b": "def clean(text): return text",
    },
    "an attribute with a module's name": {
        "main": "import argparse, config\nargs = argparse.Namespace()\n"
        "args.config = config.SIZE\nprint(args)",
        "config": "SIZE = 1",
    },
    "a name that a function rebinds": {
        "main": "from a import count, bump\ndef now():\n    from a import count\n    bump()\n"
        "    return count\nprint(now(), now(), count)",
        "a": "count = 0\ndef bump():\n    global count\n    count += 1",
    },
    "the names of renamed classes and functions": {
        "main": f"{CONFIG}def step(): pass\nimport a\n"
        "print(Config(), a.Config(), a.step.__qualname__, getattr(a.step, '__name__'), step())",
        "a": f"{CONFIG}def step(): return 1",
    },
    "a decorator that reads a renamed function's name": {
        "main": "def lower(): pass\nimport a\nprint(list(a.STEPS), max(1, 2))",
        "a": "STEPS = {}\ndef step(f):\n    STEPS[f.__name__] = f\n"
        "@step\ndef lower(): pass\n@step\ndef max(): pass",
    },
    "a renamed function that is pickled": {
        "main": "import pickle, a\ndef f(): return 1\n"
        "print(pickle.loads(pickle.dumps(a.f))(), f())",
        "a": "def f(): return 2",
    },
    "names looked up by text, which stay": {
        "main": "from a import run\nprint(run('one'))",
        "a": "def one(): return 1\ndef run(name): return globals()[name](), eval(name)()",
    },
    "imports with a fallback": {
        "main": "try:\n    from a import f\nexcept ImportError:\n    f = None\n"
        "def g():\n    try:\n        from a import f\n    except ImportError:\n        f = None\n"
        "    return f()\ntry:\n    from json import absent as loads\nexcept ImportError:\n"
        "    from a import f as loads\nprint(f(), g(), loads())",
        "a": "def f(): return 1",
    },
    "a module that only defines things, imported in a function": {
        "main": "def f():\n    import a\n    return a.WORD.findall('x y'), a.TABLE\nprint(f())",
        "a": "import re\nWORD = re.compile('x')\ndef table(): return {1: 2}\nTABLE = table()",
    },
    "an import in a class, and one that hides an outer function's name": {
        "main": "class A:\n    from a import size\n"
        "def f(size):\n    def g():\n        from a import size\n        return size\n"
        "    return g(), size\nprint(A.size, f(2))",
        "a": "size = 1",
    },
    "a name that only another file defines": {
        "main": "import a\ntry:\n    print(DEBUG)\nexcept NameError:\n    print('none', a.DEBUG)",
        "a": "DEBUG = 1",
    },
    "a built-in that is replaced on a condition": {
        "main": "import a\nprint(a.size('xy'), len('x'))",
        "a": "if not 1:\n    len = None\ndef size(text): return len(text)",
    },
    "a library's submodule, whose package's name is taken": {
        "main": "os = 'linux'\nimport a\nprint(os, a.NAME)",
        "a": "import os.path\nNAME = os.path.basename('a/b')",
    },
    "a pattern with a module's class": {
        "main": "import kinds\nfor x in (1, 2):\n    match x:\n        case kinds.Kind.SHORT:\n"
        "            print(x, f'{kinds.Kind.SHORT=}')",
        "kinds": "class Kind:\n    SHORT = 1",
    },
    "annotations that are read": {
        "main": "import dataclasses, a\nprint(dataclasses.fields(a.Config)[0].type('3'))",
        "a": CONFIG,
    },
}


@pytest.mark.parametrize("name", ALIKE)
def test_a_bundle_behaves_as_its_files_did(name, tmp_path):
    script = lay_out(tmp_path / "source", **ALIKE[name])
    assert printed(bundle(script, tmp_path / "dist")) == printed(script) != ""


LAZILY = "import b\ndef f():\n    import a"
EARLY = r"main.py:3: a.py:2 does something as it is imported"
REFUSED = {
    "a pattern with a module's value": (
        "import a\nmatch 2:\n    case a.SHORT:\n        pass",
        "SHORT = 1",
        "main.py:3: a pattern can't name",
    ),
    "globals, with a renamed name": (
        "def f(): pass\nimport a",
        "def f(): pass\nglobals()['f']()",
        "a.py:2: f is looked up by text",
    ),
    "eval, with an alias": ("from a import f as g\neval('g')", "f = 1", "main.py:2: g is looked"),
    "a query": ("x = 1\nimport a", "x = 2\ndef f(t): t.query('y > @x')", "a.py:2: x is looked"),
    "a list of the globals": ("import a\nprint(list(globals()))", "", "main.py:2: the files will"),
    "a write to the globals": ("import a\nglobals()['x'] = 1", "", "main.py:2: the files will"),
    "a list of the top level": ("import a\nprint(dir())", "", "main.py:2: the files will"),
    "getattr of the module itself": (
        "import a",
        "import sys\ngetattr(sys.modules[__name__], 'sys')",
        "a.py:2: the files will share",
    ),
    "a quoted annotation that is resolved": (
        "class A: pass\nimport a",
        "import typing\nclass A: pass\ndef f(x: 'A'): pass\ntyping.get_type_hints(f)",
        "a.py:3: A is looked up by text",
    ),
    "a renamed class and pickle": (
        "import pickle, a\nclass A: pass",
        "\nclass A: pass",
        "a.py:2: the name A is needed",
    ),
    "a renamed namedtuple and pickle": (
        "import pickle, a\nP = 1",
        "from collections import namedtuple\nP = namedtuple('P', 'x')",
        "a.py:2: P is looked up by text",
    ),
    "a class's module": (
        "import a\nprint(a.A.__module__)",
        "class A: pass",
        "main.py:2: in a flat",
    ),
    "sys.path": ("import sys\nsys.path.insert(0, 'lib')\nimport a", "", "main.py:2: a change to"),
    "sys.path by another name": ("from sys import path\npath[:0] = ['lib']", "", "main.py:2: a ch"),
    "a dynamic import in a function": (
        "def f():\n    import importlib\n    importlib.import_module('a')",
        "",
        "main.py:3: a dynamic import",
    ),
    "a fallback for a module that fails": (
        "\ntry:\n    import a\nexcept ImportError:\n    pass",
        "if True:\n    raise ImportError",
        "main.py:3: a.py:1 does something",
    ),
    "a fallback for a module whose library may be missing": (
        "try:\n    import a\nexcept ImportError:\n    pass",
        "import os\nimport lightgbm",
        "main.py:2: a.py:2 does something",
    ),
    "a fallback from module to module": (
        "try:\n    import a as impl\nexcept ImportError:\n    import b as impl",
        "",
        "main.py:2: the module impl is bound again",
    ),
    "a late import that reads a setting": (f"{LAZILY}\nb.SIZE = 2", "import b\nX = b.SIZE", EARLY),
    "a late import that draws numbers": (LAZILY, "import random\nX = random.random()", EARLY),
    "a late import that registers": (LAZILY, "import b\n@b.STEPS.append\ndef f(): pass", "a.py:3"),
    "a late import that sets an item": (LAZILY, "import b\nb.STEPS[:] = [1]", EARLY),
    "a computed __all__": (
        "from a import *",
        "__all__ = []\n__all__.append('x')",
        "main.py:1: can",
    ),
    "an import of the script": ("import a", "\nimport main", "a.py:2: this would run the script"),
    "annotations that are read, and one that looks ahead": (
        "import a\nprint(a.A.__annotations__)",
        "class A:\n    next: A",
        "main.py:2: annotations will be text",
    ),
}


@pytest.mark.parametrize("name", REFUSED)
def test_what_would_behave_otherwise_is_refused(name, tmp_path):
    main, module, message = REFUSED[name]
    script = lay_out(tmp_path, main=main, a=module, b="SIZE = 1\nSTEPS = []")
    with pytest.raises(KernelError, match=message):
        bundle(script, tmp_path / "dist")


def test_a_path_to_an_attached_data_set_is_allowed(tmp_path):
    source = "import sys\nsys.path.append('/kaggle/input/tools')\nimport tools"
    assert (
        source in bundle(lay_out(tmp_path, main=source), tmp_path / "dist", ["tools"]).read_text()
    )
