import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from quora_kernel.extras.cell_order.cleaning import Cleaner, both_ends
from quora_kernel.extras.cell_order.outline import (
    cell_features,
    cell_targets,
    heading_numbers,
    listed_cells,
)
from quora_kernel.runtime.errors import KernelError

CLEANER = Cleaner()


def prose(*sources):
    return [CLEANER.prose(source) for source in sources]


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ('<div style="color:red"><b>Bo</b>ld<br>next</div>', "Bold next"),
        ("<style>p {color: red}</style><script>x()</script><!-- no -->\n\nshown", "shown"),
        ("if a < b and c > d &amp; `<b>`", "if a < b and c > d & <b>"),
        ("[text](http://a.b) ![](data:image/png;base64,AAAA)", "text"),
        ("<ul><li>one</li><li>two</li></ul></html> after", "one two after"),
        ("cafÃ© â€œgoodâ€\x9d", "café “good”"),
        ("half \ud83d an emoji", "half ? an emoji"),
        ("", ""),
    ],
)
def test_markdown_becomes_what_a_reader_sees(source, words):
    assert " ".join(CLEANER.prose(source).text.split()) == words


@given(
    st.lists(
        st.sampled_from(
            ["<", ">", "<![", "]", "<h1", "<a href", "=", "#", " 1.", "\n", "&#", "\0", "x", "<!"]
        )
    )
)
def test_any_markup_gives_features(pieces):
    assert cell_features(0, prose("".join(pieces)))[0, 1] == 1


def test_without_ftfy_text_is_left_as_it_is(monkeypatch):
    monkeypatch.setitem(sys.modules, "ftfy", None)
    assert Cleaner().repaired("cafÃ© \ud83d") == "cafÃ© ?"


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "bs4", None)
    with pytest.raises(KernelError, match='bs4 is not installed; it comes with the extra "extras"'):
        Cleaner()


def test_both_ends():
    assert both_ends("a b\nc d e f", 2) == "a b\ne f"
    assert both_ends(" a b c d ", 2) == "a b c d"
    assert both_ends("a" * 5000 + "z" * 5000, 1) == f"{'a' * 100} {'z' * 100}"


def test_headings_in_each_syntax_but_not_in_code():
    (cell,) = prose(
        "One\n===\n## *Two*\n<h3><a id='x'></a>Three</h3>\n\n```\n# a comment\n```\n#hashtag"
    )
    assert cell.headings == [(1, "One"), (2, "Two"), (3, "Three")]


@pytest.mark.parametrize(
    "source",
    ["<hr>\n## Fit", '<div id="x"></div> \r\n## Fit', '<div>\n\n    <h2 style="">Fit</h2>'],
)
def test_headings_among_html(source):
    (cell,) = prose(source)
    assert (cell.text, cell.headings) == ("Fit", [(2, "Fit")])


def test_markup_that_the_parser_refuses_stays_text():
    assert CLEANER.prose(f"<div>&#{'1' * 5000};").text.endswith("1;")


def test_heading_numbers():
    titles = [
        "1.10 Ten",
        "1.2. Two",
        "Step 3: go",
        "4) Four",
        "5.Five",
        "2D plots",
        "2019 in review",
        "Top 10",
        "3.14159",
    ]
    assert heading_numbers(prose(*(f"# {title}" for title in titles), "1. a list")) == {
        0: (1, 10), 1: (1, 2), 2: (3,), 3: (4,), 4: (5,),
    }  # fmt: skip


@pytest.mark.parametrize(
    "contents",
    [
        "Contents\n1. Load\n2. Clean!\n3. Notes\n4. fit",
        "### 1. Load\n### 2. Clean\n### 3. Fit",
        "<ol><li>Load</li><li>Clean</li><li>Fit</li></ol>",
        "[first](#top) | [second](#2.-Clean) | [third](#Fit)",
    ],
    ids=["list", "headings", "html", "links"],
)
def test_a_table_of_contents_orders_the_cells_that_it_names(contents):
    cells = prose(
        "## Fit", "# Notes", contents, "<a name='top'></a>\n\n## 1. Load", "## 2. Clean", "# Notes"
    )
    assert listed_cells(cells) == [3, 4, 0]


def test_two_lines_are_no_table_of_contents():
    assert listed_cells(prose("- Load\n- Fit", "# Load", "# Fit")) == []


def test_the_eight_features_and_five_targets():
    markdown = prose("### 1.10 C", "- B\n- A\n- C", "# 1.2 A\n## Aside", "#### B")
    features = cell_features(2, markdown)
    assert features == pytest.approx(np.array([
        [1, 0, 1 / 4, 0, 0, 0, 0, 0],
        [1, 0, 3 / 4, 0, 0, 0, 0, 0],
        [0, 1, 0, 5 / 6, 3 / 4, 0, 0, 1],
        [0, 1, 0, 0, 0, 0, 0, 0],
        [0, 1, 0, 3 / 6, 1 / 4, 1, 1, 0],
        [0, 1, 0, 1 / 6, 0, 0, 0, 0],
    ]))  # fmt: skip
    assert cell_targets(features, np.array([2, 5, 4, 0, 1, 3])) == pytest.approx(np.array([
        [5 / 12, 1 / 4, 0, 0, 0],
        [11 / 12, 3 / 4, 0, 0, 0],
        [9 / 12, 0, 7 / 8, 5 / 6, 3 / 4],
        [1 / 12, 0, 1 / 8, 0, 0],
        [3 / 12, 0, 3 / 8, 1 / 6, 1 / 4],
        [7 / 12, 0, 5 / 8, 3 / 6, 0],
    ]))  # fmt: skip
