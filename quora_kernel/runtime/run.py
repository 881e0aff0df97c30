"""A generated script's command line."""

import argparse
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from quora_kernel.runtime.errors import exit_on_failure
from quora_kernel.runtime.options import parse_assignments
from quora_kernel.runtime.output import clear_output


def run_script(
    run: Callable[[Any, float], object],
    recipe: Any,
    settings: Mapping[str, Any],
    arguments: Sequence[str],
    started: float,
) -> None:
    """Call `run` on the recipe, as `settings` and then the arguments change it."""
    parser = argparse.ArgumentParser(description=f"Train {recipe.name} and write submission.csv.")
    parser.add_argument("--input", metavar="DIR", help="the competition's files (default: search Kaggle's mounts)")
    parser.add_argument("--output", metavar="DIR", help="where to write (default: here)")
    parser.add_argument("--set", metavar="KEY=VALUE", nargs="+", action="extend", default=[], help="change settings")
    given = vars(parser.parse_args(arguments))
    with exit_on_failure():
        changes = parse_assignments(given.pop("set")) | {key: value for key, value in given.items() if value}
        # Before the settings are checked, or a mistyped one would leave the last run's submission in place.
        clear_output(Path(str({"output": ".", **settings, **changes}["output"])).expanduser())
        run(recipe.changed(settings, changes), started)
