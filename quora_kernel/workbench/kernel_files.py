"""What a build writes: the script, the same as a notebook, and the metadata for Kaggle's client."""

import json
import re
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from quora_kernel.bundler.script import bundled_script
from quora_kernel.runtime.errors import KernelError
from quora_kernel.runtime.options import KernelRecipe
from quora_kernel.workbench.catalogue import competition_of
from quora_kernel.workbench.kernel_text import Kernel
from quora_kernel.workbench.own_files import write_own

PLACEHOLDER_OWNER = "your-kaggle-username"
KERNEL_ID = re.compile(r"[\w.-]+/(?=.{5,50}$)([a-z0-9]+(?:-[a-z0-9]+)*)", re.ASCII)
SOURCE_FORMS = {"dataset": "OWNER/SLUG", "model": "OWNER/MODEL/FRAMEWORK/VARIATION/VERSION"}
LARGEST_SOURCE = 1_000_000  # bytes, by Kaggle's rule


def within_limit(source: str) -> bytes:
    if len(source) >= LARGEST_SOURCE:
        raise KernelError(
            f"the kernel has {len(source):,} bytes, and Kaggle takes under {LARGEST_SOURCE:,}"
        )
    return source.encode("ascii")


def kernel_metadata(
    recipe: KernelRecipe, kernel_id: str | None, sources: dict[str, Sequence[str]]
) -> dict[str, Any]:
    competition = competition_of(recipe)
    title = f"{competition.slug.partition('-')[0] or 'text'}-{recipe.name}"
    slug = re.sub("[^a-z0-9]+", "-", title.lower())[:50].strip("-")
    kernel_id = kernel_id or f"{PLACEHOLDER_OWNER}/{slug}"
    match = KERNEL_ID.fullmatch(kernel_id)
    if not match:
        raise KernelError(
            f"the kernel id {kernel_id!r} must be OWNER/SLUG, "
            "with a slug of 5 to 50 small letters, digits and hyphens"
        )
    for kind, form in SOURCE_FORMS.items():
        pattern = re.sub("[A-Z]+", r"[\\w.-]+", form.replace("VERSION", r"\d+"))
        for source in sources[kind]:
            if not re.fullmatch(pattern, source):
                raise KernelError(f"the {kind} {source!r} must be written {form}")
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
        "competition_sources": [competition.slug] if competition.slug else [],
        **{f"{kind}_sources": list(named) for kind, named in sources.items() if named},
    }


def build(
    recipe: KernelRecipe,
    output: str | Path = "dist",
    kernel_id: str | None = None,
    packages: Sequence[str] = (),
    datasets: Sequence[str] = (),
    models: Sequence[str] = (),
) -> Path:
    """Write kernel.py, kernel.ipynb and kernel-metadata.json, and return the script's path.

    `packages` are ones that you know Kaggle's image to have.
    `datasets` and `models` are attached to the kernel.
    """
    metadata = kernel_metadata(recipe, kernel_id, {"dataset": datasets, "model": models})
    kernel = Kernel(recipe, packages)
    folder = Path(output).expanduser()
    texts = {
        "kernel.py": kernel.script(),
        "kernel.ipynb": kernel.notebook(),
        "kernel-metadata.json": json.dumps(metadata, indent=2) + "\n",
    }
    write_own(folder, {name: within_limit(text) for name, text in texts.items()})
    return folder / "kernel.py"


def bundle(script: str | Path, output: str | Path = "dist", packages: Sequence[str] = ()) -> Path:
    """Write any script, with the local modules that it imports, as one file. Returns its path."""
    script = Path(script).expanduser()
    folder = Path(output).expanduser()
    if not script.is_file():
        raise KernelError(f"there is no file {script}")
    if (folder / script.name).resolve() == script.resolve():
        raise KernelError(f"{script} would be written over itself; choose another --output")
    write_own(folder, {script.name: within_limit(bundled_script(script, packages))})
    shutil.copymode(script, folder / script.name)  # a shebang needs it to be executable
    return folder / script.name
