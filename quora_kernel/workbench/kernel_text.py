"""A kernel in its reader's order: what it is, its settings, its method, then the machinery."""

import re
import sys
from collections.abc import Iterable
from itertools import groupby
from pathlib import Path
from textwrap import indent
from typing import Any, NamedTuple

from nbformat import v4, writes

from quora_kernel import __version__
from quora_kernel.bundler.bundle import Bundle
from quora_kernel.bundler.script import FUTURE, banner, check_annotations, comment
from quora_kernel.bundler.source_files import PACKAGE, SourceFile
from quora_kernel.bundler.symbols import Symbol
from quora_kernel.runtime.errors import KernelError
from quora_kernel.runtime.options import KernelRecipe
from quora_kernel.workbench import notebook_plots
from quora_kernel.workbench.catalogue import competition_of
from quora_kernel.workbench.setting_text import INDENT, prose
from quora_kernel.workbench.user_files import file_of, find_definition

MACHINERY = {
    "runtime": "What any kernel needs: options, input, output, the clock, devices and workers.",
    "": "Every setting, with its limits.",
    "engine": "Why it is fast: how a batch is laid out and read on each kind of device.",
    "tasks": "What is predicted, and how it is scored and submitted.",
    "data": "How texts become arrays: statistics and vectors.",
    "models": "The recurrent layer, its cells, and other layers.",
    "training": "Batches, the workers' jobs, prediction and blending.",
    "serving": "Saved models: how they are kept, and used again.",
    "options": "What this recipe adds to the core.",
    "recipes": "The recipes that this one builds on.",
    "extras": "What is particular to this competition.",
}
USAGE = f"""\
Built by quora-kernel {__version__}. The method comes first, and the machinery after it.
On Kaggle, attach the competition's data and run this as a script or as one cell.
Elsewhere: python kernel.py --input DIR [--output DIR] [--set KEY=VALUE ...]"""
NOTEBOOK_USAGE = """\
Attach the competition's data and run all the cells.
To try a change, edit a cell, run it, and run the last cell."""
ON_SETTINGS = "The most used come first. These decide, whatever a recipe further down says."
ON_MACHINERY = "None of it has to be read to change the method."
ON_THE_RUN = "Each run of this cell has the whole budget. Then `results` holds what run.json does."
ON_LATE_CODE = (
    "# This needs the machinery. What runs is the recipe in the call below, with SETTINGS.\n"
)
STARTED = """\
import time

STARTED = time.monotonic()  # the budget counts from here, imports included
"""
SCRIPT_ARGUMENTS = """\
    STARTED,
    globals().get("__file__", ""),
)
"""
FOLDED = {"_kg_hide-input": True, "jupyter": {"source_hidden": True}}
KERNELSPEC = {"name": "python3", "display_name": "Python 3", "language": "python"}


class Part(NamedTuple):
    title: str
    about: str
    code: str

    def section(self) -> str:
        return f"{banner(self.title)}{prose(self.about)}\n{self.code}"


def folder_of(file: SourceFile) -> str:
    return file.shown.split("/")[1] if file.shown.count("/") > 1 else ""


class Kernel:
    def __init__(self, recipe: KernelRecipe, packages: Iterable[str] = ()) -> None:
        competition = competition_of(recipe)
        self.title = f"{competition.title}: {recipe.name}"
        self.about = competition.about(recipe)
        recipe = competition.checked(recipe)
        self.settings = f"SETTINGS = {{\n{indent(competition.setting_lines(recipe), INDENT)}}}\n"
        self.bundle = Bundle(packages)
        self.wanted: list[Symbol] = []
        # These have fields for `str.format`, which the names of `wanted` fill once they are known.
        runner = self.field_for_ours("quora_kernel.runtime.run.run_script")
        entry = self.field_for_ours(competition.entry(recipe))
        arguments = indent(competition.call_arguments(recipe, entry, self.spell), INDENT)
        self.open_call = f"results = {runner}(\n{arguments},\n    SETTINGS,\n".format(
            *self.finish()
        )
        self.has_plots = competition.has_plots(recipe)
        self.imports = self.bundle.import_lines(self.bundle.kept, self.wanted)
        self.method: list[Part] = []
        self.machinery: dict[str, list[Part]] = {}  # by folder
        self.arrange(competition.method_modules(recipe))

    def field_for(self, file: SourceFile | None, name: str) -> str:
        self.wanted.append(Symbol(file, name))
        return f"{{{len(self.wanted) - 1}}}"

    def field_for_ours(self, dotted: str) -> str:
        module, _, name = dotted.rpartition(".")
        return self.field_for(self.bundle.ours(module), name)

    def spell(self, value: object) -> str:
        """Take a value into the kernel. Returns a field, for its name there."""
        name = getattr(value, "__qualname__", type(value).__name__)
        home = getattr(value, "__module__", "")
        if home in sys.stdlib_module_names and getattr(sys.modules[home], name, None) is value:
            return self.field_for(None, f"{home}.{name}")
        found = find_definition(value)
        if not found:
            raise KernelError(
                f"{name} can't go into a kernel unless a .py file defines it; "
                "put it in one, with its RECIPE"
            )
        module, expression = found
        name, dot, route = expression.partition(".")
        path = Path(file_of(module))
        # A file that builds its own kernel is a module there, so that its main guard is left out.
        dotted = path.stem if module.__name__ == "__main__" else module.__name__
        folder = path.parent if path.stem == "__init__" else path
        file = self.bundle.load(path, dotted, folder.parents[dotted.count(".")])
        return self.field_for(file, name) + dot + route

    def finish(self) -> list[str]:
        """Returns the names that `wanted` have in the kernel."""
        for place, (file, name) in enumerate(self.wanted):
            if file:
                symbol = self.bundle.look_up(file, name)
                if isinstance(symbol, str) or symbol.is_built_in():
                    raise KernelError(f"{file.shown} defines no {name!r} outside its main guard")
                self.wanted[place] = symbol
        for file in self.bundle.users_files():
            if file.name in sys.stdlib_module_names:  # at home, whichever was imported first wins
                raise file.error(None, "Python has a module of this name; rename the file")
        self.bundle.finish(self.wanted, reserved=("STARTED", "SETTINGS", "results", "plot_run"))
        check_annotations(self.bundle)
        return [self.bundle.names[symbol] for symbol in self.wanted]

    def arrange(self, titles: dict[str, str]) -> None:
        """`titles` are those of the method's modules, in order. "*" stands for the user's files."""
        places = [*titles, *MACHINERY]

        def rank(file: SourceFile) -> int:
            name = file.name if file.is_ours else "*"
            return places.index(name if name in titles else folder_of(file))

        placed, late = self.bundle.in_order(rank)
        for file, statements in groupby(placed, lambda statement: statement.file):
            code = self.bundle.joined(statements)
            part = Part(titles.get(file.name, file.shown), file.about or "", code)
            if file.name == PACKAGE.name:  # the version needs no section of its own
                self.imports += f"\n{code}"
            elif rank(file) >= len(titles):
                self.machinery.setdefault(folder_of(file), []).append(part)
            elif code:
                self.method.append(part)
        code = self.bundle.joined(late)
        self.late = f"{ON_LATE_CODE}{code}\n\n" if code else ""

    def map(self) -> str:
        return "\n".join(
            f"{folder + '/' if folder else 'settings':<11}{MACHINERY[folder]}"
            for folder in self.machinery
        )

    def script(self) -> str:
        top = prose("\n\n".join(filter(None, [self.title, self.about, USAGE])))
        imports = re.sub(r"(?m)^import time\n", "", self.imports)
        guide = comment(f"{ON_MACHINERY} The run starts at the very end.\n\n{self.map()}")
        call = indent(self.open_call + SCRIPT_ARGUMENTS, INDENT)
        sections = [
            f"{top}\n{FUTURE}\n{STARTED}\n{imports}\n{self.settings}",
            *(part.section() for part in self.method),
            banner("The machinery") + guide,
            *(part.section() for parts in self.machinery.values() for part in parts),
            f'{banner("The run")}\n{self.late}if __name__ == "__main__":\n{call}',
        ]
        return "\n\n".join(sections)

    def notebook(self) -> str:
        cells: list[Any] = []

        def add(heading: str, about: str, *codes: str, folded: bool = False) -> None:
            cells.append(v4.new_markdown_cell(f"{heading}\n\n{about}".strip()))
            metadata = FOLDED if folded else {}
            cells.extend(v4.new_code_cell(code.rstrip(), metadata=metadata) for code in codes)

        opening = f"{FUTURE}\n{self.imports}"
        add(f"# {self.title}", f"{self.about}\n\n{NOTEBOOK_USAGE}", opening, folded=True)
        add("## Settings", ON_SETTINGS, self.settings)
        for part in self.method:
            add(f"## {part.title}", part.about, part.code)
        folders = ["\n\n".join(one.section() for one in parts) for parts in self.machinery.values()]
        last = f"{self.late}{self.open_call})\n"
        if self.has_plots:
            folders.append(Path(notebook_plots.__file__).read_text())
            last += "plot_run(results)"
        guide = f"It is folded. {ON_MACHINERY}\n\n```\n{self.map()}\n```"
        add("## The machinery", guide, *folders, folded=True)
        add("## The run", ON_THE_RUN, last)
        for number, cell in enumerate(cells):
            cell.id = f"cell-{number}"  # or each build would draw others
        notebook = v4.new_notebook(cells=cells, metadata={"kernelspec": KERNELSPEC})
        return f"{writes(notebook, ensure_ascii=True)}\n"
