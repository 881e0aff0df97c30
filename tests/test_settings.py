import re
from dataclasses import replace

import pytest

from quora_kernel.runtime.errors import KernelError
from quora_kernel.runtime.options import parse_assignments
from quora_kernel.settings import Recipe
from quora_kernel.workbench.catalogue import load_recipe
from tests.support import ROOT


def test_values_are_toml_and_a_bare_word_is_text():
    words = [
        "models=3",
        "flags=false",
        "device=cpu",
        "threshold=rank:0.9",
        'files=["glove"]',
        "cache=a=b",
    ]
    expected = {
        "models": 3,
        "flags": False,
        "device": "cpu",
        "threshold": "rank:0.9",
        "files": ["glove"],
        "cache": "a=b",
    }
    assert parse_assignments(words) == expected


def test_set_beats_the_file_which_beats_the_recipe(tmp_path):
    config = tmp_path / "mine.toml"
    config.write_bytes(
        b'\xef\xbb\xbfrecipe = "stats-gru+pme-ema"\r\nhidden = 9\r\n'
        b"[pme-ema]\r\nepochs = 2\r\nhidden = 7\r\n"
    )
    recipe = load_recipe(config=config, settings={"epochs": 3})
    assert [(one.epochs, one.hidden, one.batch_size) for one in recipe.methods] == [
        (3, 9, 320),
        (3, 7, 512),
    ]
    with pytest.raises(KernelError, match=r"is for the recipe stats-gru\+pme-ema, not lstm-conv"):
        load_recipe("lstm-conv", config)


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("epoch=3", "no setting 'epoch'; the nearest is 'epochs'"),
        ("device=cdua", "the nearest is 'cuda'"),
        ("files=glov", "the nearest is 'glove'"),
        ("models=0", "models must be at least 1"),
        ("models=true", "models must be a whole number"),
        ("epochs=2.5", "epochs must be a whole number"),
        ("flags=no", "flags must be true or false"),
        ("learning_rate=nan", "learning_rate must be at least"),
        ("threshold=36", "threshold must be a probability"),
        ("threshold=rank:92.7", "threshold must be a probability"),
        ("threshold=expected_f1", "expected-f1"),
        ("averaging=rank", "threshold auto:0.36 is a probability"),
        ("file_weights=[1]", "one weight for each"),
        ("models", "KEY=VALUE"),
        ("dropout=0.2", "there is no setting 'dropout'$"),
        ("hidden=100000", "at most 4096"),
        pytest.param(
            "epochs=" + "9" * 400, "epochs must be at least 1 and at most", id="400-digits"
        ),
        pytest.param("decay=" + "9" * 400, "decay must be at least", id="400-digit-float"),
        pytest.param("seed=" + "9" * 5000, "seed must be a whole number", id="5000-digits"),
        ("threshold=tuned", "needs rows to tune on"),
        ("threshold=auto:0.0", "threshold must be a probability"),
        ("folds=1", "folds is 0, or 2 and more"),
    ],
)
def test_a_wrong_setting_is_named(word, message):
    with pytest.raises(KernelError, match=message):
        load_recipe(settings=parse_assignments([word]))


def test_a_setting_that_every_part_overrides_is_refused():
    best = load_recipe("best")
    with pytest.raises(KernelError, match="epochs would have no effect"):
        best.changed(best.settings() | {"epochs": 2})


def test_a_wrong_recipe_is_named():
    with pytest.raises(KernelError, match="the nearest is 'lstm-conv'"):
        load_recipe("lstm_con")


def test_the_docs_list_every_setting():
    listed = re.findall(r"^\| `(\w+)` \|", (ROOT / "docs/settings.md").read_text(), re.MULTILINE)
    assert sorted(listed) == sorted(load_recipe().settings())


def test_two_methods_of_one_name_are_refused():
    (method,) = load_recipe().methods
    with pytest.raises(KernelError, match="needs methods with a name each"):
        Recipe("x", (method, replace(method, hidden=64)))
