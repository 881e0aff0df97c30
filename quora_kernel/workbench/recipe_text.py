"""How a recipe reads in its kernel: what it is, its settings, and the call that runs it."""

from functools import partial
from textwrap import indent
from typing import Any

from quora_kernel.settings import Method, Recipe, RunSettings
from quora_kernel.training.kit import BUILT_SETTINGS, TASK_SETTINGS
from quora_kernel.workbench.catalogue import origins
from quora_kernel.workbench.competition import Spell
from quora_kernel.workbench.kits import COLUMN_SETTINGS, entry_for, is_other_data, kit_for
from quora_kernel.workbench.setting_text import INDENT, literal, setting_line
from quora_kernel.workbench.user_files import CODE_FIELDS, is_plain_partial

SETTING_GROUPS = {
    "The ensemble": "models threshold averaging blend folds holdout seed weight",
    "Training": "epochs batch_size hidden learning_rate schedule decay optimizer weight_decay "
    "positive_weight weight_averaging epoch_weights batches most_steps easy_below base_rate_bias",
    "Text": "train_length least_length predict_length keep length_percentile fixed_padding "
    "vocabulary_limit statistics synonym_rate",
    "The embedding": "files file_weights files_per_model look_up unknown fasttext_width "
    "fasttext_epochs flags pca_width",
    "Other data": "competition metric text_column label_column id_column positive group_column "
    "train_file test_file sample_file encoding quoted header overflow delimiter",
    "The run": "budget_seconds rehearse save device engine precision cores gpus input output "
    "vectors cache",
}
INFERENCE_SETTINGS = "load text_column id_column encoding device precision cores input output"
ON_LOADING = (
    "This kernel trains nothing, and predicts with saved models. Quora's own rules bar that from a "
    "submission."
)
ON_REBUILDING = "# rehearse, save and the like need a build: quora-kernel build --set save=true\n"
ON_HOOKS = """\
    # To add your own code, define a function above, and give it to a Method here:
    # clean=f for f(text) -> text, features=f for f(text) -> numbers,
    # or loss=f for f(logits, labels) -> a scalar.
"""


def about(recipe: Recipe) -> str:
    """What the docstrings of its parts say, and which of their settings have been changed."""
    found = origins(recipe)
    paragraphs = [ON_LOADING] if recipe.run.load else []
    for module, one in found:
        if (
            is_other_data(recipe.run)
            and module.__package__ == "quora_kernel.recipes"
            and one.name != "starter"
        ):
            paragraphs.append(f"The recipe {one.name} was made for Quora's competition:")
        paragraphs += [module.__doc__.strip()] if module.__doc__ else []
    if found:
        published = [found[0][1].run, *(method for _, one in found for method in one.methods)]
        pairs = list(zip([recipe.run, *recipe.methods], published, strict=True))
        *of_the_idea, _of_the_data, _of_the_run = SETTING_GROUPS.values()
        changed = [
            key
            for key in " ".join(of_the_idea).split()
            if any(vars(ours).get(key) != vars(theirs).get(key) for ours, theirs in pairs)
        ]
        if changed:
            paragraphs.append(f"This kernel has its own {', '.join(changed)}.")
    return "\n\n".join(paragraphs)


def method_modules(recipe: Recipe) -> dict[str, str]:
    titles = {"quora_kernel.data.tokens": "Tokens"}
    if not all(map(Method.is_classifier, recipe.methods)):
        titles["quora_kernel.data.inputs"] = "A model's inputs"
        titles["quora_kernel.data.statistics"] = "Statistics"
        titles["quora_kernel.data.embedding"] = "The embedding"
    for method in recipe.methods:
        title = "The classifier" if method.is_classifier() else "The network"
        network = getattr(method.network, "func", method.network)
        for base in reversed(getattr(network, "__mro__", [])):
            if base.__module__.startswith("quora_kernel.models."):
                titles[base.__module__] = title
    return titles | {
        "*": "",
        "quora_kernel.training.loop": "The training loop",
        "quora_kernel.pipeline": "The pipeline",
        entry_for(recipe).__module__: "The pipeline",
    }


def is_shown(recipe: Recipe, holder: Method | RunSettings, key: str) -> bool:
    """A setting is left out if it has its default, and does nothing in this kernel."""
    applies: dict[str, object] = {key: recipe.has(key) for key in BUILT_SETTINGS.split()}
    applies |= dict.fromkeys(TASK_SETTINGS.split(), False)
    applies |= dict.fromkeys([*COLUMN_SETTINGS, "metric"], is_other_data(recipe.run))
    applies["threshold"] = recipe.run.metric == "f1"
    if isinstance(holder, Method):
        if holder.is_classifier():
            return key == "weight" and recipe.run.blend == "fixed"
        applies |= {
            "weight": len(recipe.methods) > 1 and recipe.run.blend == "fixed",
            "fixed_padding": False,
            "decay": holder.schedule == "decay",
            "least_length": holder.train_length == "auto",
            "fasttext_epochs": holder.fasttext_width,
            "positive_weight": not holder.loss,
            "file_weights": len(holder.files) > 1,
            "files_per_model": len(holder.files) > 1,
            "look_up": holder.files,
            "unknown": holder.files,
        }
    return bool(applies.get(key, True)) or getattr(holder, key) != getattr(type(holder), key)


def settings_block(recipe: Recipe) -> str:
    run = recipe.run
    if run.load:
        keys = INFERENCE_SETTINGS.split() + ([] if run.cut().guarded else ["threshold"])
        return "".join(setting_line(run, key) for key in keys)

    def block(*holders: Method | RunSettings) -> str:
        text = ""
        for title, keys in SETTING_GROUPS.items():
            lines = "".join(
                setting_line(holder, key)
                for key in keys.split()
                for holder in holders
                if key in vars(holder) and is_shown(recipe, holder, key)
            )
            if lines:
                text += f"# {title}\n{lines}"
        return text

    if len(recipe.methods) == 1:
        return block(run, *recipe.methods) + ON_REBUILDING
    parts = [
        f"{literal(one.name)}: {{\n{indent(block(one), INDENT)}}},\n" for one in recipe.methods
    ]
    return block(run) + ON_REBUILDING + "".join(parts)


def call_arguments(recipe: Recipe, entry: str, spell: Spell) -> str:
    """The pipeline with its kit, and the recipe, which SETTINGS completes."""

    def text(value: object) -> str:
        return literal(value).replace("{", "{{").replace("}", "}}")  # `spell` gives fields

    def call(function: object, *arguments: str) -> str:
        return f"{spell(function)}({', '.join(arguments)})"

    def code(value: Any) -> str:
        if not is_plain_partial(value):
            return spell(value)
        named = (f"{key}={text(one)}" for key, one in value.keywords.items())
        return call(partial, code(value.func), *map(text, value.args), *named)

    kit = kit_for(recipe)
    options = ", ".join(call(type(option)) for option in kit.options)
    handed = spell(kit.read), spell(kit.task), spell(kit.cpu_engine), f"[{options}]"
    pipeline = f"{spell(partial)}(\n    {entry},\n    kit={call(type(kit), *handed)},\n)"
    methods = ""
    for one in recipe.methods:
        hooks = [f"{key}={code(getattr(one, key))}" for key in CODE_FIELDS[1:] if getattr(one, key)]
        methods += f"    {call(Method, text(one.name), code(one.network), *hooks)},\n"
    hint = "" if recipe.run.load else ON_HOOKS
    return f"{pipeline},\n{spell(Recipe)}({text(recipe.name)}, [\n{hint}{methods}])"
