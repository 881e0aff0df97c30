"""The three files of a build: the script, the same as a notebook, and the metadata for Kaggle's CLI."""

import json
import re
from pathlib import Path
from typing import Any

import nbformat

import quora_kernel
from quora_kernel.extras.recipe import ExtraRecipe
from quora_kernel.runtime.errors import KernelError
from quora_kernel.runtime.options import options_of
from quora_kernel.runtime.output import replacing, write_json
from quora_kernel.settings import Recipe
from quora_kernel.workbench.bundler import Bundle
from quora_kernel.workbench.catalogue import competition_of

PLACEHOLDER_OWNER = "your-kaggle-username"
KERNEL_ID = re.compile(r"[\w.-]+/(?=.{5,50}$)([a-z0-9]+(?:-[a-z0-9]+)*)", re.ASCII)
LARGEST_SOURCE = 1_000_000  # bytes, by Kaggle's rule

SCRIPT = """\
# {title}: the recipe {name}.
# Built by quora-kernel {version} (`quora-kernel build --recipe {name}`), with the SETTINGS below.
#
# On Kaggle, attach the competition's data and run this as a script or as one cell.
# Elsewhere: python kernel.py --input DIR [--output DIR] [--set KEY=VALUE ...]
{future}
from time import monotonic

STARTED = monotonic()  # the budget counts from here, imports included

{imports}
SETTINGS = {{
{settings}}}


{body}

if __name__ == "__main__":
    run_script(
        {entry},
        {recipe},
        SETTINGS,
        sys.argv[1:] if "__file__" in globals() else [],  # a cell's arguments are the notebook's own
        STARTED,
    )
"""


def literal(value: Any) -> str:
    if isinstance(value, tuple):
        return f"[{', '.join(map(literal, value))}]"
    plain = isinstance(value, str) and value.isascii()  # JSON's double quotes, where Python reads them alike
    return json.dumps(value) if plain else ascii(value)


def setting_lines(settings: Any, indent: int) -> str:
    lines = []
    for entry in options_of(settings):
        rule = entry.metadata["option"]
        comment = ": ".join(filter(None, [rule.meaning, " | ".join(rule.choices)]))
        lines.append(f'{" " * indent}"{entry.name}": {literal(getattr(settings, entry.name))},  # {comment}\n')
    return "".join(lines)


def settings_block(recipe: Recipe | ExtraRecipe) -> str:
    run, methods = setting_lines(recipe.run, 4), recipe.methods if isinstance(recipe, Recipe) else ()
    if len(methods) == 1:
        return run + setting_lines(methods[0], 4)
    return run + "".join(f"    {literal(one.name)}: {{\n{setting_lines(one, 8)}    }},\n" for one in methods)


def add_recipe(recipe: Recipe | ExtraRecipe, bundle: Bundle) -> str:
    """Bundle what the recipe is made of, and return an expression for it that SETTINGS completes."""
    bundle.add(type(recipe).__module__)
    if isinstance(recipe, ExtraRecipe):
        return f"{type(recipe).__name__}()"
    for network in (method.network for method in recipe.methods):
        if not network.__module__.startswith("quora_kernel.") or not network.__qualname__.isidentifier():
            raise KernelError(f"the network {network.__qualname__} must be a class in quora_kernel/models/")
        bundle.add(network.__module__)
    methods = [f"Method({literal(method.name)}, {method.network.__qualname__})" for method in recipe.methods]
    return f"Recipe({literal(recipe.name)}, ({', '.join(methods)}{',' * (len(methods) == 1)}))"


def kernel_source(recipe: Recipe | ExtraRecipe) -> str:
    competition = competition_of(recipe.name)
    bundle = Bundle(Path(quora_kernel.__file__).parent, reserved=("STARTED", "SETTINGS", "monotonic"))
    expression = add_recipe(recipe, bundle)
    module, _, entry = competition.entry.rpartition(".")
    bundle.add(module)
    bundle.add("quora_kernel.runtime.run")
    future, imports = bundle.import_lines()
    source = SCRIPT.format(
        title=competition.title,
        name=literal(recipe.name)[1:-1],
        version=quora_kernel.__version__,
        future=future and f"\n{future}",
        imports=imports,
        settings=settings_block(recipe),
        body=bundle.body(),
        entry=entry,
        recipe=expression,
    )
    if len(source) >= LARGEST_SOURCE:
        raise KernelError(f"the kernel has {len(source):,} bytes, and Kaggle takes under {LARGEST_SOURCE:,}")
    return source


def kernel_notebook(source: str) -> str:
    kernelspec = {"name": "python3", "display_name": "Python 3", "language": "python"}
    cell = nbformat.v4.new_code_cell(source, id="kernel")
    notebook = nbformat.v4.new_notebook(cells=[cell], metadata={"kernelspec": kernelspec})
    return f"{nbformat.writes(notebook)}\n"


def kernel_metadata(recipe: Recipe | ExtraRecipe, kernel_id: str | None) -> dict[str, Any]:
    competition = competition_of(recipe.name)
    slug = re.sub("[^a-z0-9]+", "-", f"{competition.slug.partition('-')[0]}-{recipe.name}".lower())[:50].strip("-")
    kernel_id = kernel_id or f"{PLACEHOLDER_OWNER}/{slug}"
    if not (match := KERNEL_ID.fullmatch(kernel_id)):
        raise KernelError(
            f"the kernel id {kernel_id!r} must be OWNER/SLUG, with a slug of 5 to 50 small letters, digits and hyphens"
        )
    on_gpu = recipe.run.device != "cpu"
    return {
        "id": kernel_id,
        "title": match[1].replace("-", " "),
        "code_file": "kernel.py",
        "language": "python",
        "kernel_type": "script",
        "is_private": True,
        "enable_internet": False,  # left out, Kaggle's client takes it as true
        "enable_gpu": on_gpu,
        **({"machine_shape": "NvidiaTeslaT4"} if on_gpu else {}),
        "competition_sources": [competition.slug],
    }


def build(recipe: Recipe | ExtraRecipe, output: str | Path = "dist", kernel_id: str | None = None) -> Path:
    """Write kernel.py, kernel.ipynb and kernel-metadata.json, and return the script's path."""
    source, metadata, folder = kernel_source(recipe), kernel_metadata(recipe, kernel_id), Path(output)
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in (("kernel.py", source), ("kernel.ipynb", kernel_notebook(source))):
        with replacing(folder / name) as draft:
            draft.write_bytes(text.encode("ascii"))
    write_json(folder / "kernel-metadata.json", metadata)
    return folder / "kernel.py"
