"""How a recipe reads in its kernel: what it is, its settings, and the call that runs it."""

from functools import partial
from typing import Any

from quora_kernel.runtime.options import option_values
from quora_kernel.settings import Method, Recipe, RunSettings
from quora_kernel.training.kit import BUILT_SETTINGS
from quora_kernel.workbench.catalogue import origins
from quora_kernel.workbench.competition import SettingLines, Spell
from quora_kernel.workbench.kernel_text import literal, prose
from quora_kernel.workbench.kits import COLUMN_SETTINGS, entry_for, is_other_data, kit_for
from quora_kernel.workbench.user_files import CODE_FIELDS, is_plain_partial

SETTING_GROUPS = {
    "The ensemble": "models threshold averaging folds holdout seed weight",
    "Training": "epochs batch_size hidden learning_rate schedule decay optimizer weight_decay "
    "positive_weight weight_averaging epoch_weights batches most_steps easy_below base_rate_bias",
    "Text": "train_length least_length predict_length keep length_percentile fixed_padding "
    "vocabulary_limit statistics synonym_rate",
    "The embedding": "files file_weights files_per_model look_up unknown fasttext_width "
    "fasttext_epochs flags pca_width",
    "Other data": " ".join(COLUMN_SETTINGS),
    "The run": "budget_seconds rehearse save device engine precision cores gpus input output "
    "vectors cache",
}
INFERENCE_SETTINGS = "load text_column id_column device precision cores input output"
ON_LOADING = (
    "This kernel trains nothing, and predicts with saved models. Quora's own rules bar that from a "
    "submission."
)
ON_REBUILDING = "    # For rehearse, save, cache or another large option: quora-kernel build --set rehearse=true\n"
ON_HOOKS = (
    "To add your own code, define a function above, and give it to a Method here: clean=f for "
    "f(text) -> text, features=f for f(text) -> numbers, or loss=f for f(logits, labels)."
)
INDENT = " " * 4


def about(recipe: Recipe) -> str:
    """What the docstrings of its parts say, and which of their settings have been changed."""
    found = origins(recipe)
    paragraphs = [ON_LOADING] if recipe.run.load else []
    paragraphs += [module.__doc__.strip() for module, _ in found if module.__doc__]
    published = {method.name: method for _, one in reversed(found) for method in one.methods}
    pairs = [(one, published[one.name]) for one in recipe.methods if one.name in published]
    changed = [
        key
        for key in " ".join(list(SETTING_GROUPS.values())[:-1]).split()
        for ours, theirs in ([(recipe.run, found[0][1].run), *pairs] if found else [])
        if getattr(ours, key, None) != getattr(theirs, key, None)
    ]
    if changed:
        paragraphs.append(f"This kernel has its own {', '.join(dict.fromkeys(changed))}.")
    return "\n\n".join(paragraphs)


def method_modules(recipe: Recipe) -> dict[str, str]:
    titles = {"quora_kernel.data.tokens": "Tokens"}
    if any(not method.is_classifier() for method in recipe.methods):
        titles["quora_kernel.data.inputs"] = "A model's inputs"
        titles["quora_kernel.data.statistics"] = "Statistics"
        titles["quora_kernel.data.embedding"] = "The embedding"
    for method in recipe.methods:
        network = getattr(method.network, "func", method.network)
        for base in reversed(getattr(network, "__mro__", [])):
            if base.__module__.startswith("quora_kernel.models."):
                titles[base.__module__] = (
                    "The classifier" if method.is_classifier() else "The network"
                )
    return titles | {
        "*": "",
        "quora_kernel.training.loop": "The training loop",
        "quora_kernel.pipeline": "The pipeline",
        entry_for(recipe).__module__: "The pipeline",
    }


def idle_settings(recipe: Recipe, holder: Method | RunSettings) -> set[str]:
    """Those that do nothing in this kernel, and so need not be shown."""
    idle = {key for key in BUILT_SETTINGS.split() if not recipe.has(key)} | {"fixed_padding"}
    if not is_other_data(recipe.run):
        idle.update(COLUMN_SETTINGS)
    if len(recipe.methods) == 1:
        idle.add("weight")
    if isinstance(holder, Method):
        if holder.is_classifier():
            return option_values(holder).keys() - {"weight"}
        applies = {
            "decay": holder.schedule == "decay",
            "least_length": holder.train_length == "auto",
            "fasttext_epochs": holder.fasttext_width,
            "positive_weight": not holder.loss,
            **dict.fromkeys(["file_weights", "files_per_model"], len(holder.files) > 1),
            **dict.fromkeys(["look_up", "unknown"], holder.files),
        }
        idle.update(key for key in applies if not applies[key])
    return {key for key in idle if getattr(holder, key, None) == getattr(type(holder), key, None)}


def settings_block(recipe: Recipe, lines: SettingLines) -> str:
    run = recipe.run
    if run.load:
        keys = INFERENCE_SETTINGS.split() + ([] if run.cut().guarded else ["threshold"])
        return lines([run], {"": keys}, INDENT)

    def block(*holders: Method | RunSettings, indent: str = INDENT) -> str:
        idle = {key for one in holders for key in idle_settings(recipe, one) if key in vars(one)}
        groups = {
            title: [key for key in keys.split() if key not in idle]
            for title, keys in SETTING_GROUPS.items()
        }
        return lines(holders, groups, indent)

    if len(recipe.methods) == 1:
        return block(run, *recipe.methods) + ON_REBUILDING
    parts = [
        f"{INDENT}{literal(one.name)}: {{\n{block(one, indent=2 * INDENT)}{INDENT}}},\n"
        for one in recipe.methods
    ]
    return block(run) + ON_REBUILDING + "".join(parts)


def call_arguments(recipe: Recipe, entry: str, spell: Spell) -> list[str]:
    """The pipeline with its kit, and the recipe, which SETTINGS completes."""

    def text(value: object) -> str:
        return literal(value).replace("{", "{{").replace("}", "}}")

    def call(function: object, *arguments: str) -> str:
        return f"{spell(function)}({', '.join(arguments)})"

    def code(value: Any) -> str:
        if not is_plain_partial(value):
            return spell(value)
        named = (f"{key}={text(one)}" for key, one in value.keywords.items())
        return call(partial, code(value.func), *map(text, value.args), *named)

    kit = kit_for(recipe)
    options = ", ".join(call(type(option)) for option in kit.options)
    handed = spell(kit.read), call(type(kit.task)), spell(kit.cpu_engine), f"[{options}]"
    pipeline = f"{spell(partial)}(\n    {entry},\n    kit={call(type(kit), *handed)},\n)"
    methods = ""
    for one in recipe.methods:
        hooks = [f"{key}={code(getattr(one, key))}" for key in CODE_FIELDS[1:] if getattr(one, key)]
        methods += f"    {call(Method, text(one.name), code(one.network), *hooks)},\n"
    hint = "" if recipe.run.load else prose(ON_HOOKS, 3 * INDENT).replace(3 * INDENT, INDENT)
    return [pipeline, f"{spell(Recipe)}({text(recipe.name)}, [\n{hint}{methods}])"]
