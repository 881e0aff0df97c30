"""The `quora-kernel` command. Most imports are lazy, since torch takes seconds."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable, Sequence
from itertools import takewhile
from pathlib import Path

from quora_kernel import __version__
from quora_kernel.runtime.errors import KernelError, exit_on_failure
from quora_kernel.runtime.options import KernelRecipe, parse_assignments
from quora_kernel.workbench.catalogue import (
    DEFAULT_RECIPE,
    EXTRA_RECIPES,
    competition_named,
    load_recipe,
    recipe_name,
    recipe_names,
)
lazy from quora_kernel.runtime.workers import scratch_folder
lazy from quora_kernel.training.results import describe_scores
lazy from quora_kernel.workbench.demo_data import NOTICE, write_demo_data
lazy from quora_kernel.workbench.dry_run import dry_run
lazy from quora_kernel.workbench.estimator import load_model
lazy from quora_kernel.workbench.extras.conversion import convert_notebooks
lazy from quora_kernel.workbench.kernel_files import build, bundle
lazy from quora_kernel.workbench.predicting import check_files, predict
lazy from quora_kernel.workbench.scoring import score
lazy from quora_kernel.workbench.validation.ablation import ablate
lazy from quora_kernel.workbench.validation.running import cross_validate


def chosen_recipe(given: Namespace) -> KernelRecipe:
    return load_recipe(given.recipe, given.config, parse_assignments(given.set))


def build_command(given: Namespace) -> None:
    recipe = chosen_recipe(given)
    script = build(recipe, given.output, given.kernel_id, given.package, given.dataset, given.model)
    print(f"Wrote {script} (paste this), kernel.ipynb and kernel-metadata.json.")
    if not given.kernel_id:
        print("To use `kaggle kernels push`, build with --kernel-id OWNER/SLUG.")
    attachments = competition_named(recipe.competition).attachments(recipe)
    needed = [f"{what} (--{kind})" for kind, whats in attachments.items() for what in whats]
    if len(needed) > len(given.dataset + given.model):
        listed = "; ".join(needed)
        print(f"On Kaggle it also needs: {listed}. Attach them there, or name them to `build`.")


def bundle_command(given: Namespace) -> None:
    print(f"Wrote {bundle(given.script, given.output, given.package)}.")


def dry_run_command(given: Namespace) -> None:
    if given.kernel and (given.recipe or given.config or given.set):
        raise KernelError(
            "--kernel runs a file as it is, so it can't go with --recipe, --config or --set"
        )
    with scratch_folder() as scratch:
        kernel = given.kernel or build(chosen_recipe(given), scratch, packages=given.package)
        result = dry_run(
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
    model = load_model(given.model, given.recipe, settings)
    needs_id = "id_column" in settings
    predict(model, given.texts, given.input, given.output, given.explain, needs_id=needs_id)


def score_command(given: Namespace) -> None:
    print(describe_scores(score(given.submission, given.solution, given.probabilities)))


def demo_data_command(given: Namespace) -> None:
    print(f"Wrote {write_demo_data(given.folder)}. {NOTICE}", end="")


def convert_notebooks_command(given: Namespace) -> None:
    conversion = convert_notebooks(
        given.source, given.output, given.test_share, given.seed, given.skip_malformed
    )
    print(conversion)


def cv_command(given: Namespace) -> None:
    recipe = chosen_recipe(given)
    folder = Path(given.output)
    study = cross_validate(
        recipe, given.input, folder, given.folds, given.scheduler, given.rule, given.tune_weights
    )
    print(f"\n{study}\nWrote {folder / 'tuned.toml'} and {folder / 'report.html'}.")


def ablate_command(given: Namespace) -> None:
    recipe = chosen_recipe(given)
    others = {
        " ".join(words): recipe.changed(parse_assignments(words)) for words in given.versus_set
    }
    settings = {"seed": recipe.run.seed} | parse_assignments(given.set)
    default = recipe_name(given.recipe, given.config)
    for other in given.versus:
        name, config = (None, other) if other.endswith(".toml") else (other, None)
        others[other] = load_recipe(name, config, settings, default)
    table = ablate(recipe, given.input, given.output, others, given.folds, given.scheduler)
    print(f"\n{table.to_string(index=False)}")
    print(f"Wrote {Path(given.output, 'ablation.html')}, and a TOML file for each line.")


def whole_number(text: str) -> int:
    if not text.isdecimal():
        raise ArgumentTypeError(f"{text!r} is not a whole number")
    return int(text)


def make_parser() -> ArgumentParser:
    recipe = ArgumentParser(add_help=False)
    names = ", ".join([*recipe_names(), "FILE.py", "a blend A+B", *EXTRA_RECIPES])
    recipe.add_argument("--recipe", metavar="NAME", help=f"{names} (default: {DEFAULT_RECIPE})")
    recipe.add_argument("--config", metavar="FILE.toml", help="settings, applied to the recipe")
    recipe.add_argument(
        "--set",
        metavar="KEY=VALUE",
        nargs="+",
        action="extend",
        default=[],
        help="settings, applied last",
    )
    packages = ArgumentParser(add_help=False)
    packages.add_argument(
        "--package",
        metavar="NAME",
        action="append",
        default=[],
        help="you know that Kaggle's image has it",
    )
    data = ArgumentParser(add_help=False)
    data.add_argument("--input", metavar="DIR", required=True, help="the competition's files")
    folds = ArgumentParser(add_help=False)
    folds.add_argument(
        "--output",
        metavar="DIR",
        required=True,
        help="for results; fits saved there are used again",
    )
    folds.add_argument("--folds", metavar="K", type=whole_number, default=5, help="(default: 5)")
    folds.add_argument("--scheduler", metavar="ADDRESS", help="run the fits on this Dask cluster")

    parser = ArgumentParser(prog="quora-kernel", description="Build, try and tune Kaggle kernels.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(
        name: str,
        run: Callable[[Namespace], None],
        about: str,
        *parents: ArgumentParser,
    ) -> Callable[..., object]:
        subparser = commands.add_parser(name, help=about, description=about, parents=parents)
        subparser.set_defaults(run=run)
        return subparser.add_argument

    add = command("build", build_command, "write the kernel to paste into Kaggle", recipe, packages)
    add("--kernel-id", metavar="OWNER/SLUG", help="for kernel-metadata.json")
    add(
        "--dataset",
        metavar="OWNER/SLUG",
        action="append",
        default=[],
        help="to attach, in kernel-metadata.json",
    )
    add(
        "--model",
        metavar="OWNER/MODEL/FRAMEWORK/VARIATION/VERSION",
        action="append",
        default=[],
        help="likewise",
    )
    add("--output", metavar="DIR", default="dist", help="(default: dist)")

    add = command(
        "bundle", bundle_command, "write any script and its local modules as one file", packages
    )
    add("script")
    add("--output", metavar="DIR", default="dist", help="(default: dist)")

    add = command(
        "dry-run",
        dry_run_command,
        "run the kernel on a sample; score it and project its time",
        data,
        recipe,
        packages,
    )
    add("--kernel", metavar="FILE", help="run this generated file instead of building one")
    add("--python", metavar="PATH", help="the interpreter to run it under (default: this one)")
    add(
        "--rows",
        metavar="N",
        type=whole_number,
        help="labelled rows to use, 0 for all (default for Quora: 60000)",
    )
    add(
        "--train-rows",
        metavar="N",
        type=whole_number,
        help="size to project to (default: Quora's, or else the input's)",
    )
    add("--test-rows", metavar="N", type=whole_number, help="likewise")

    add = command(
        "cv", cv_command, "cross-validate; write tuned.toml and report.html", data, folds, recipe
    )
    add(
        "--rule",
        help="pooled, least-loss, least-loss-rank or expected-f1 "
        "(default: for the recipe's threshold)",
    )
    add("--tune-weights", action="store_true", help="also tune the weights of a blend's parts")

    add = command(
        "ablate",
        ablate_command,
        "compare configurations on the same folds and seeds",
        data,
        folds,
        recipe,
    )
    add(
        "--versus",
        metavar="RECIPE|FILE.py|FILE.toml",
        action="append",
        default=[],
        help="another configuration; --set applies to it too",
    )
    add(
        "--versus-set",
        metavar="KEY=VALUE",
        nargs="+",
        action="append",
        default=[],
        help="the same with these changes",
    )

    add = command(
        "predict", predict_command, "score texts with the models that a run with save=true kept"
    )
    add("model", metavar="MODEL_DIR")
    add("texts", metavar="TEXT", nargs="*", help="(default: the lines of standard input)")
    add("--input", metavar="FILE", help="a table to score")
    add("--output", metavar="FILE", help="where to write the CSV (default: standard output)")
    add(
        "--explain",
        action="store_true",
        help="show which words moved each probability, and by how much",
    )
    add(
        "--recipe",
        metavar="FILE.py",
        help="with the network, clean or features of your own that trained",
    )
    add(
        "--set",
        metavar="KEY=VALUE",
        nargs="+",
        action="extend",
        default=[],
        help="such as threshold; put it after the texts",
    )

    add = command("score", score_command, "check a submission and print its score")
    add("submission", help="for Quora, qid,prediction")
    add("solution", help="for Quora, qid,target")
    add("--probabilities", metavar="FILE", help="qid,probability: also print the best threshold")

    add = command("demo-data", demo_data_command, "write a small synthetic input folder")
    add("folder")

    add = command(
        "convert-notebooks",
        convert_notebooks_command,
        "make the input of cell-order from .ipynb files",
    )
    add("source", help="each folder or file at its top is a project")
    add("output", help="a new folder")
    add(
        "--test-share",
        metavar="SHARE",
        type=float,
        default=0.2,
        help="to hold out, in whole projects (default: 0.2)",
    )
    add(
        "--seed",
        metavar="N",
        type=whole_number,
        default=0,
        help="draws those projects (default: 0)",
    )
    add(
        "--skip-malformed", action="store_true", help="name each file that can't be read, and go on"
    )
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
