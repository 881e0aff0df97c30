"""Generated programs, whose modules fight over a few names, must print the same when bundled."""

import random

from quora_kernel.runtime.errors import KernelError
from quora_kernel.workbench.kernel_files import bundle
from tests.bundler.support import lay_out, printed

PROGRAMS = 60
MODULES = ["config", "statistics", "pack.part", "helpers", "main"]
# A name has one kind in all modules, so that any statement that uses a bound name is valid.
NAMES = {
    "number": ["size", "SIZE", "count", "max", "_width"],
    "function": ["clean", "step", "abs"],
    "class": ["Base", "Model"],
}
KINDS = {name: kind for kind, names in NAMES.items() for name in names}
BINDINGS = {
    "number": [
        "{new} = {number} + {n}",
        "{new} = {function}({number})",
        "{new} = sum({new} * 2 for {new} in range({n}))",
        "for {new} in range({n}): pass",
        "match {n}:\n    case {new}: pass",
        "from math import tau as {new}",
        "try:\n    from math import absent as {new}\nexcept ImportError:\n    {new} = {n}",
    ],
    "function": [
        "def {new}(x):\n    return x + {number}",
        "def {new}(x, size={number}):\n    count = size * {n}\n    return x + count",
        "def {new}(x):\n    global total\n    total += {n}\n    return total",
        "import functools\n@functools.cache\ndef {new}(x):\n    return x + {number}",
        "{new} = lambda x: [x + {number} for _ in 'x'][0]",
    ],
    "class": [
        "class {new}:\n    size = {number}\n"
        "    def __init_subclass__(cls): print('registered', cls.__name__)",
        "class {new}({class}):\n    size = {function}({n})",
        "from dataclasses import dataclass\n@dataclass\nclass {new}:\n    size: float = {number}",
    ],
}
EFFECTS = [
    "print({number}, f'{{{function}({n})}}', __name__, __doc__)",
    "print({class}.__qualname__, {function}.__name__)",
    "print(len('xy'), min({number}, 3))",
    "match 2:\n    case {class}.size: print('equal')\n    case _: print('other')",
]
RISKY = [
    "print(eval('{number}'))",
    "match 2:\n    case {number}: print('matched')",
    "print(sorted(name for name in globals() if name.islower() and name[0] != '_'))",
]
START = '"""Of {module}."""\ntotal = 0\nclass Root:\n    size = 2\n'


class Module:
    def __init__(self, name, earlier, draw):
        self.name = name
        self.draw = draw
        self.lines = [START.format(module=name)]
        self.bound = []
        self.through_modules = []  # such as `config.size`
        for _ in range(draw.randint(6, 14)):
            choice = draw.random()
            if choice < 0.35 and earlier:
                self.add_import(draw.choice(earlier))
            elif choice < 0.45 and self.through_modules:
                self.change_setting()
            elif choice < 0.8:
                self.bind(draw.choice(list(KINDS)))
            else:
                self.add(draw.choice(RISKY if choice > 0.998 else EFFECTS))
        self.exported = [name for name in self.bound if name[0] != "_"]
        if self.bound and draw.random() < 0.3:
            self.exported = draw.sample(self.bound, 1)
            self.lines.append(f"__all__ = {self.exported}")
        self.lines += [f"print({shown(name)})" for name in self.bound + self.through_modules]

    def add(self, template, **fields):
        for kind, fallback in {"number": "7", "function": "float", "class": "Root"}.items():
            known = [one for one in self.bound + self.through_modules if kind_of(one) == kind]
            fields[kind] = self.draw.choice(known or [fallback])
        if "case {number}" in template and "." not in fields["number"]:
            fields["number"] = "7"
        self.lines.append(template.format(n=self.draw.randint(1, 9), **fields))

    def bind(self, name):
        self.add(self.draw.choice(BINDINGS[KINDS[name]]), new=name)
        self.bound.append(name)

    def change_setting(self):
        target = self.draw.choice(self.through_modules)
        if kind_of(target) == "number":
            self.add(f"{target} = {{number}} + 100")

    def add_import(self, other):
        form = self.draw.choice(["module", "alias", "star", "name", "renamed", "fallback", "inner"])
        if form in ("module", "alias") or not other.bound:
            alias = f"{other.name[0]}_" if form == "alias" else other.name
            self.lines.append(f"import {other.name}" + (f" as {alias}" if form == "alias" else ""))
            self.through_modules += [f"{alias}.{name}" for name in other.bound]
            return
        if form == "star":
            self.lines.append(f"from {other.name} import *")
            self.bound += other.exported
            return
        name = self.draw.choice(other.bound)
        new = self.draw.choice(NAMES[KINDS[name]]) if form == "renamed" else name
        line = f"from {other.name} import {name} as {new}"
        if form in ("fallback", "inner"):
            self.lines.append(f"import {other.name}")
        if form == "inner":
            self.lines.append(f"def inner():\n    {line}\n    return {shown(new)}\nprint(inner())")
            return
        if form == "fallback":
            line = f"try:\n    {line}\nexcept ImportError:\n    {new} = None"
        self.lines.append(line)
        self.bound.append(new)


def kind_of(name):
    return KINDS[name.rpartition(".")[2]]


def shown(name):
    forms = {"number": "{0}", "function": "{0}(1)", "class": "{0}.__name__, {0}.size"}
    return forms[kind_of(name)].format(name)


def program(seed):
    draw = random.Random(seed)
    modules = []
    for name in MODULES:
        modules.append(Module(name, modules, draw))
    return {module.name.replace(".", "_in_"): "\n".join(module.lines) for module in modules}


def test_generated_programs_print_the_same_and_few_are_refused(tmp_path):
    refused = []
    for seed in range(PROGRAMS):
        script = lay_out(tmp_path / f"source-{seed}", **program(seed))
        try:
            bundled = bundle(script, tmp_path / f"dist-{seed}")
        except KernelError as error:
            refused.append(str(error))
        else:
            assert printed(bundled) == printed(script), f"seed {seed}"
    assert len(refused) < 0.15 * PROGRAMS, refused
    assert all(".py:" in message for message in refused)
