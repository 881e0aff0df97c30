import gzip
import json
import re
import shutil

import nbformat
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import kendalltau

from quora_kernel.extras.cell_order.notebooks import Notebook, find_notebooks, read_notebook
from quora_kernel.runtime.errors import KernelError
from quora_kernel.workbench.cli import main
from quora_kernel.workbench.extras.cell_order import kendall_tau
from quora_kernel.workbench.extras.conversion import convert_notebooks
from quora_kernel.workbench.scoring import score
from tests.support import column

GOOD = (
    '{"cell_type": {"z": "code", "b": "code", "a": "markdown"}, '
    '"source": {"a": "é", "b": "2", "z": "1"}}'
)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_code_is_in_the_order_of_cell_type(tmp_path, encoding):
    (tmp_path / "007.json").write_text(GOOD, encoding)
    notebook = read_notebook(tmp_path / "007.json")
    assert notebook == Notebook("007", {"z": "1", "b": "2"}, {"a": "é"})
    assert notebook.cell_ids() == ["z", "b", "a"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "not valid JSON"),
        (GOOD[:-9], "not valid JSON"),
        ("[" * 100_000, "not valid JSON"),
        ("[]", 'it needs the objects "cell_type" and "source"'),
        ('{"cells": []}', "Jupyter's own format"),
        (GOOD.replace('"b": "2", ', ""), "the cell 'b' has no source"),
        (GOOD.replace('"b": "code", ', ""), "the cell 'b' has no cell_type"),
        (GOOD.replace('"b": "code"', '"z": "code"'), "the key 'z' is there twice"),
        (GOOD.replace("markdown", "raw"), "the cell 'a' is 'raw', not code or markdown"),
        (GOOD.replace('"2"', "null"), "the source of the cell 'b' is not text"),
        (GOOD.replace('"b"', '"b\\nc"'), "must be one word"),
        (json.dumps(json.loads(GOOD), sort_keys=True), "the code cells must come first"),
    ],
    ids=lambda text: text[-25:],
)
def test_a_malformed_notebook_gets_one_line_that_names_it(tmp_path, text, cause):
    (tmp_path / "bad.json").write_text(text, "utf-8")
    with pytest.raises(KernelError, match=rf"\A.*bad\.json: .*{re.escape(cause)}.*\Z"):
        read_notebook(tmp_path / "bad.json")


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("n,z a", r"line 2, the order of n.json: the cell 'b' is missing"),
        ("n,z a b a", r"line 2, the order of n.json: the cell 'a' is repeated"),
        ("n,z a b q", r"the cell 'q' is not in the notebook"),
        ("n,b a z", r"n.json: its code cells are not in the order that .*line 2 gives"),
        ("n,z a b\nm,a", r"line 3: there is no notebook 'm'"),
    ],
)
def test_orders_must_agree_with_their_notebooks(tmp_path, rows, message):
    for part, name in (("train", "n"), ("train", "._n"), ("test", "t")):
        (tmp_path / part).mkdir(exist_ok=True)
        (tmp_path / part / f"{name}.json").write_text(GOOD, "utf-8")
    (tmp_path / "train_orders.csv").write_text(f"id,cell_order\n{rows}\n")
    with pytest.raises(KernelError, match=message):
        [read() for read in find_notebooks(str(tmp_path), ())[0]]


def test_outside_notebooks_join_training_once_and_test_notebooks_never(competition, tmp_path):
    write_jupyter(tmp_path / "mine/new.ipynb", ("code", "1"), ("markdown", "a"))
    convert_notebooks(tmp_path / "mine", tmp_path / "new", test_share=0)
    shutil.copytree(competition / "test", tmp_path / "leak/train")
    shutil.copy(competition / "test_orders.csv", tmp_path / "leak/train_orders.csv")
    train, test = find_notebooks(
        str(competition), [str(tmp_path / "new"), str(tmp_path / "leak"), str(competition)]
    )
    assert (len(train), len(test)) == (121, 20)


def test_an_outside_folder_among_kaggles_mounts_is_not_taken_for_the_competition(
    competition, tmp_path
):
    for name in ("AI4Code", "mine"):
        shutil.copytree(competition, tmp_path / name)
    assert find_notebooks(str(tmp_path), [str(tmp_path / "mine")])[1][0].parts[-3] == "AI4Code"


def test_tau_pools_the_pairs_of_all_notebooks():
    assert kendall_tau(["abc"], ["abc"]) == 1
    assert kendall_tau(["cba"], ["abc"]) == -1
    # bdac has the inversions ba, da and dc, of 6 pairs; yx has 1 of 1. So 3 of 7 pairs agree.
    assert kendall_tau(["bdac", "yx", "q", ""], ["abcd", "xy", "q", ""]) == pytest.approx(-1 / 7)


@given(st.permutations(range(30)), st.permutations(range(30)))
def test_tau_of_one_notebook_is_scipys(order, truth):
    expected = kendalltau(np.argsort(order), np.argsort(truth)).statistic
    assert kendall_tau([order], [truth]) == pytest.approx(expected)


def test_score_checks_the_submission(tmp_path, capsys):
    submission = tmp_path / "submission.csv"
    solution = tmp_path / "solution.csv"
    solution.write_text("id,cell_order\n1e5,a b c d\n007,x y\nnone,\n")
    submission.write_text("id,cell_order\n007,x y\nnone,\n1e5,b a c d\n")
    main(["score", str(submission), str(solution)])
    assert capsys.readouterr().out == "Kendall tau 0.7143\n"
    submission.write_text("id,cell_order\n007,x y\nnone,\n1e5,b a c\n")
    with pytest.raises(KernelError, match="line 4, the order of 1e5: the cell 'd' is missing"):
        score(submission, solution)
    submission.write_text("id,order\n007,x y\n")
    with pytest.raises(KernelError, match=r"submission.csv, line 1: no column 'cell_order'"):
        score(submission, solution)


def write_jupyter(path, *cells):
    path.parent.mkdir(parents=True, exist_ok=True)
    content = [{"cell_type": kind, "source": source} for kind, source in cells]
    path.write_text(
        json.dumps({"nbformat": 4, "nbformat_minor": 5, "metadata": {}, "cells": content})
    )


def converted_cells(folder):
    """Each training notebook's (is code, text), as its order has them."""
    (folder / "test").mkdir()
    (folder / "test/t.json").write_text(GOOD, "utf-8")
    notebooks = [read() for read in find_notebooks(str(folder), ())[0]]
    return sorted(
        [(cell in one.code, (one.code | one.markdown)[cell]) for cell in one.order]
        for one in notebooks
    )


def test_conversion_keeps_each_order_through_old_formats_packing_and_copies(tmp_path):
    source = tmp_path / "source"
    cells = [
        ("markdown", ["# é\n", "=1"]),
        ("code", "b"),
        ("code", " \n"),
        ("raw", "r"),
        ("code", "a"),
    ]
    write_jupyter(source / "one/deep/a.ipynb", *cells)
    write_jupyter(tmp_path / "elsewhere/linked.ipynb", ("code", "linked"))
    (source / "linked").symlink_to(tmp_path / "elsewhere")
    (source / "one/circle").symlink_to(source)
    write_jupyter(source / "one/.ipynb_checkpoints/a-checkpoint.ipynb", ("code", "stale"))
    write_jupyter(source / "two/copy.ipynb", *cells)
    write_jupyter(source / "two/empty.ipynb")
    old = [
        {"cell_type": "heading", "level": 2, "source": ["Old"]},
        {"cell_type": "code", "input": ["x"], "outputs": []},
    ]
    content = {"nbformat": 3, "nbformat_minor": 0, "metadata": {}, "worksheets": [{"cells": old}]}
    (source / "old.ipynb.gz").write_bytes(gzip.compress(json.dumps(content).encode()))
    result = convert_notebooks(source, tmp_path / "output", test_share=0)
    assert (result.copies, result.empty) == (1, 1)
    assert converted_cells(tmp_path / "output") == [
        [(False, "# é\n=1"), (True, "b"), (False, "r"), (True, "a")],
        [(False, "## Old"), (True, "x")],
        [(True, "linked")],
    ]


def test_a_kind_of_cell_from_a_later_minor_version_is_left_out(tmp_path):
    cells = [
        {"id": "a", "cell_type": "markdown", "source": "kept"},
        {"id": "b", "cell_type": "drawing"},
    ]
    content = {
        "nbformat": 4,
        "nbformat_minor": 99,
        "metadata": {},
        "cells": [one | {"metadata": {}} for one in cells],
    }
    nbformat.validate(nbformat.from_dict(content))
    (tmp_path / "source").mkdir()
    (tmp_path / "source/later.ipynb").write_text(json.dumps(content))
    convert_notebooks(tmp_path / "source", tmp_path / "output", test_share=0)
    assert converted_cells(tmp_path / "output") == [[(False, "kept")]]


def test_projects_are_held_out_whole_and_nothing_tells_the_order(tmp_path):
    for project in range(10):
        for number in range(3):
            cells = [("markdown", f"{place:02} {project} {number}") for place in range(20)]
            write_jupyter(tmp_path / f"source/p{project}/{number}.ipynb", *cells)
    main(["convert-notebooks", str(tmp_path / "source"), str(tmp_path / "output")])
    sources = tmp_path / "output/sources.csv"
    paths = dict(zip(column(sources, "id"), column(sources, "path"), strict=True))
    held_out = column(tmp_path / "output/test_orders.csv", "id")
    assert (len(held_out), len({paths[name].split("/")[1] for name in held_out})) == (6, 2)
    given = [
        list(read_notebook(path).markdown.values())
        for path in (tmp_path / "output").glob("t*/*.json")
    ]
    assert abs(kendall_tau(given, list(map(sorted, given)))) < 0.1


@pytest.mark.parametrize(
    "text", ["", "[]", '{"nbformat": 4}', '{"nbformat": 4, "cells": [{"source": 3}]}', "{}"]
)
def test_a_malformed_ipynb_is_named_and_nothing_is_written(tmp_path, text):
    write_jupyter(tmp_path / "source/good.ipynb", ("code", "1"))
    (tmp_path / "source/bad.ipynb").write_text(text)
    with pytest.raises(KernelError, match=r"\A.*bad\.ipynb: not a valid Jupyter notebook: .+\Z"):
        convert_notebooks(tmp_path / "source", tmp_path / "output", test_share=0)
    assert not (tmp_path / "output").exists()
    result = convert_notebooks(
        tmp_path / "source", tmp_path / "output", test_share=0, skip_malformed=True
    )
    assert (len(result.train), "bad.ipynb" in str(result)) == (1, True)


def test_conversion_overwrites_nothing_and_splits_no_project(tmp_path):
    write_jupyter(tmp_path / "only/a.ipynb", ("code", "1"))
    with pytest.raises(KernelError, match="is not an empty folder"):
        convert_notebooks(tmp_path, tmp_path / "only")
    with pytest.raises(KernelError, match="every notebook is in the project only"):
        convert_notebooks(tmp_path, tmp_path / "output")
