"""The `quora-kernel` command. Most imports are lazy, since torch takes seconds."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable, Sequence
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import Any

from quora_kernel import __version__
from quora_kernel.runtime.errors import KernelError, exit_on_failure
from quora_kernel.runtime.options import KernelRecipe, parse_assignments
from quora_kernel.workbench import api
from quora_kernel.workbench.catalogue import (
    DEFAULT_RECIPE,
    EXTRA_RECIPES,
    competition_of,
    load_recipe,
    name_and_settings,
    recipe_names,
)
lazy from quora_kernel.runtime.workers import scratch_folder
lazy from quora_kernel.training.results import describe_scores
lazy from quora_kernel.workbench.demo_data import NOTICE, write_demo_data
lazy from quora_kernel.workbench.predicting import check_files, predict

Add = Callable[..., None]  # `add_argument` below, for one command
REPEATED = {"action": "append", "default": []}


def chosen_recipe(given: Namespace) -> KernelRecipe:
    return load_recipe(given.recipe, given.config, parse_assignments(given.set))


def init_command(given: Namespace) -> None:
    settings = {"files": [f"hf:{given.encoder}"]} if given.encoder else {}
    print(
        api.init(
            given.data, given.output, given.competition, settings | parse_assignments(given.set)
        )
    )


def build_command(given: Namespace) -> None:
    recipe = chosen_recipe(given)
    script = api.build(
        recipe, given.output, given.kernel_id, given.package, given.dataset, given.model
    )
    print(f"Wrote {script} (paste this), kernel.ipynb and kernel-metadata.json.")
    if not given.kernel_id:
        print("To use `kaggle kernels push`, build with --kernel-id OWNER/SLUG.")
    attachments = competition_of(recipe).attachments(recipe)
    needed = [f"{what} (--{kind})" for kind, whats in attachments.items() for what in whats]
    if len(needed) > len(given.dataset + given.model):
        listed = "; ".join(needed)
        print(f"On Kaggle it also needs: {listed}. Attach them there, or name them to `build`.")


def bundle_command(given: Namespace) -> None:
    print(f"Wrote {api.bundle(given.script, given.output, given.package)}.")


def dry_run_command(given: Namespace) -> None:
    if given.kernel and (given.recipe or given.config or given.set):
        raise KernelError(
            "--kernel runs a file as it is, so it can't go with --recipe, --config or --set"
        )
    with scratch_folder() as scratch:
        kernel = given.kernel or api.build(chosen_recipe(given), scratch, packages=given.package)
        result = api.dry_run(
            kernel, given.input, given.rows, given.train_rows, given.test_rows, given.python
        )
    print(f"\n{result}")
    if not result.projection.fits():
        raise SystemExit(1)


def predict_command(given: Namespace) -> None:
    check_files(given.texts, given.input, given.output)
    settings = parse_assignments(given.set)
    if given.texts and not given.explain:
        settings.setdefault("engine", "padded")  # a few texts are not worth compiling for
    model = api.load_model(given.model, given.recipe, settings)
    predict(model, given.texts, given.input, given.output, given.explain, "id_column" in settings)


def score_command(given: Namespace) -> None:
    scores = api.score(given.submission, given.solution, given.probabilities, given.positive)
    print(describe_scores(scores))


def demo_data_command(given: Namespace) -> None:
    print(f"Wrote {write_demo_data(given.folder)}. {NOTICE}", end="")


def convert_command(given: Namespace) -> None:
    conversion = api.convert_notebooks(
        given.source, given.output, given.test_share, given.seed, given.skip_malformed
    )
    print(conversion)


def cv_command(given: Namespace) -> None:
    recipe = chosen_recipe(given)
    study = api.cross_validate(
        recipe,
        given.input,
        given.output,
        given.folds,
        given.scheduler,
        given.rule,
        given.tune_weights,
    )
    print(f"\n{study}\nWrote {Path(given.output, 'tuned.toml')}, and report.html beside it.")


def ablate_command(given: Namespace) -> None:
    recipe = chosen_recipe(given)
    others = {
        " ".join(words): recipe.changed(parse_assignments(words)) for words in given.versus_set
    }
    settings = {"seed": recipe.run.seed} | parse_assignments(given.set)
    default, _ = name_and_settings(given.recipe, given.config)
    for other in given.versus:
        name, config = (None, other) if other.endswith(".toml") else (other, None)
        others[other] = load_recipe(name, config, settings, default)
    table = api.ablate(recipe, given.input, given.output, others, given.folds, given.scheduler)
    print(f"\n{table.to_string(index=False)}")
    print(f"Wrote {Path(given.output, 'ablation.html')}, and a TOML file for each line.")


def whole_number(text: str) -> int:
    if not text.isdecimal():
        raise ArgumentTypeError(f"{text!r} is not a whole number")
    return int(text)


def add_argument(parser: ArgumentParser, usage: str, about: str = "", **options: Any) -> None:
    """`usage` is as the help shows it: the name, and then what stands for a value."""
    name, _, value = usage.partition(" ")
    if value:
        options["metavar"] = value
    parser.add_argument(name, help=about, **options)


def add_set(add: Add, about: str) -> None:
    add("--set KEY=VALUE", about, nargs="+", action="extend", default=[])


def add_recipe(add: Add) -> None:
    names = ", ".join([*recipe_names(), "FILE.py", "a blend A+B", *EXTRA_RECIPES])
    add("--recipe NAME", f"{names} (default: {DEFAULT_RECIPE})")
    add("--config FILE.toml", "settings, applied to the recipe")
    add_set(add, "settings, applied last")


def add_package(add: Add) -> None:
    add("--package NAME", "you know that Kaggle's image has it", **REPEATED)


def add_data(add: Add) -> None:
    add("--input DIR", "the competition's files", required=True)
    add_recipe(add)


def add_study(add: Add) -> None:
    add_data(add)
    add("--output DIR", "for results; fits saved there are used again", required=True)
    add("--folds K", "(default: 5)", type=whole_number, default=5)
    add("--scheduler ADDRESS", "run the fits on this Dask cluster")


def make_parser() -> ArgumentParser:
    parser = ArgumentParser(prog="quora-kernel", description="Build, try and tune Kaggle kernels.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, run: Callable[[Namespace], None], about: str) -> Add:
        subparser = commands.add_parser(name, help=about, description=about)
        subparser.set_defaults(run=run)
        return partial(add_argument, subparser)

    add = command("init", init_command, "write the settings for another competition's data")
    add("data", "its folder, or one labelled table")
    add("--output FILE", "(default: kernel.toml)", default="kernel.toml")
    add("--competition SLUG", "the end of its address on Kaggle", default="")
    add("--encoder NAME", "to take word vectors from: a name on the hub, or a folder")
    add_set(add, "settings that are not to be guessed")

    add = command("build", build_command, "write the kernel to paste into Kaggle")
    add_recipe(add)
    add_package(add)
    add("--kernel-id OWNER/SLUG", "for kernel-metadata.json")
    add("--dataset OWNER/SLUG", "to attach, in kernel-metadata.json", **REPEATED)
    add("--model OWNER/MODEL/FRAMEWORK/VARIATION/VERSION", "likewise", **REPEATED)
    add("--output DIR", "(default: dist)", default="dist")

    add = command("bundle", bundle_command, "write any script and its local modules as one file")
    add_package(add)
    add("script")
    add("--output DIR", "(default: dist)", default="dist")

    add = command("dry-run", dry_run_command, "score the kernel on a sample, and project its time")
    add_data(add)
    add_package(add)
    add("--kernel FILE", "run this generated file instead of building one")
    add("--python PATH", "the interpreter to run it under (default: this one)")
    add("--rows N", "labelled rows to use, 0 for all (default for Quora: 60000)", type=whole_number)
    add("--train-rows N", "to project to (default: Quora's, or the input's)", type=whole_number)
    add("--test-rows N", "likewise", type=whole_number)

    add = command("cv", cv_command, "cross-validate; write tuned.toml and report.html")
    add_study(add)
    add("--rule", "pooled, least-loss, least-loss-rank or expected-f1 (default: as the recipe's)")
    add("--tune-weights", "also tune the weights of a blend's parts", action="store_true")

    add = command("ablate", ablate_command, "compare configurations on the same folds and seeds")
    add_study(add)
    add("--versus RECIPE|FILE.py|FILE.toml", "another one; --set applies to it too", **REPEATED)
    add("--versus-set KEY=VALUE", "the same with these changes", nargs="+", **REPEATED)

    add = command("predict", predict_command, "score texts with models that save=true kept")
    add("model MODEL_DIR")
    add("texts TEXT", "(default: the lines of standard input)", nargs="*")
    add("--input FILE", "a table to score", type=lambda path: Path(path).expanduser())
    add("--output FILE", "where to write the CSV (default: standard output)")
    add("--explain", "show how much each word moved the probability", action="store_true")
    add("--recipe FILE.py", "with the network, clean or features of your own that trained")
    add_set(add, "such as threshold; put it after the texts")

    add = command("score", score_command, "check a submission and print its score")
    add("submission", "for Quora, qid,prediction")
    add("solution", "for Quora, qid,target")
    add("--probabilities FILE", "qid,probability: also print the best threshold")
    add("--positive LABEL", "the class that F1 or AUC is about, if not 1", default="")

    add = command("demo-data", demo_data_command, "write a small synthetic input folder")
    add("folder")

    add = command("convert-notebooks", convert_command, "make cell-order's input from .ipynb files")
    add("source", "each folder or file at its top is a project")
    add("output", "a new folder")
    add("--test-share SHARE", "held out, by project (default: 0.2)", type=float, default=0.2)
    add("--seed N", "draws those projects (default: 0)", type=whole_number, default=0)
    add("--skip-malformed", "name each file that can't be read, and go on", action="store_true")
    return parser


def main(arguments: Sequence[str] | None = None) -> None:
    parser = make_parser()
    given, rest = parser.parse_known_args(arguments)
    before_dashes = takewhile(lambda word: word != "--", rest)
    has_option = any(word.startswith("-") and " " not in word for word in before_dashes)
    if given.run is predict_command and not has_option:
        # argparse takes only the first unbroken run of texts.
        given.texts += [word for word in rest if word != "--"]
    elif rest:
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    with exit_on_failure():
        given.run(given)
