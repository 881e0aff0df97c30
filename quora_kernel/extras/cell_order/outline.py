"""What a notebook's headings tell of its order, and the eight features of a cell."""

import re
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from quora_kernel.extras.cell_order.cleaning import Prose
from quora_kernel.training.thresholds import ranks

CELL_FEATURES = (
    "code",
    "markdown",
    "code_rank",
    "contents_rank",
    "number_rank",
    "heading_1",
    "heading_2",
    "heading_3",
)
FEWEST_ENTRIES = 3  # of a table of contents
HEADING_NUMBER = re.compile(
    r"\W*(?:(?:chapter|example|exercise|part|question|section|step|task)\W*)?"
    r"(\d{1,2}(?:\.\d{1,2})*)(?:[.):](?!\d)|\s|$)",
    re.IGNORECASE,
)


def title_keys(title: str) -> list[str]:
    """With its number and without, since a table of contents may leave the numbering to its list."""
    number = HEADING_NUMBER.match(title)
    forms = (title, title[number.end() :]) if number else (title,)
    return [key for form in forms if (key := " ".join(re.findall(r"\w+", form.lower())))]


def listed_cells(cells: Sequence[Prose]) -> list[int]:
    """Those that the table of contents lists, in its order. It is the cell whose lines, or links, name the most."""
    owners = defaultdict(set)
    for index, cell in enumerate(cells):
        titles = [key for _, title in cell.headings for key in title_keys(title)]
        for key in titles + [f"#{anchor}" for anchor in cell.anchors]:
            owners[key].add(index)

    def named(entries: list[list[str]], lister: int) -> list[int]:
        """An entry counts if one of its keys fits just one other cell."""
        fitting = (
            [other for key in keys if len(other := owners.get(key, set()) - {lister}) == 1]
            for keys in entries
        )
        return list(dict.fromkeys(min(found[0]) for found in fitting if found))

    tables = [
        named(entries, index)
        for index, cell in enumerate(cells)
        for entries in (
            [title_keys(line) for line in cell.text.splitlines() if line],
            [[f"#{link}", *title_keys(link)] for link in cell.links],
        )
    ]
    return max((table for table in tables if len(table) >= FEWEST_ENTRIES), key=len, default=[])


def heading_numbers(cells: Sequence[Prose]) -> dict[int, tuple[int, ...]]:
    """The first in each cell that has one: (1, 10) for "1.10 Results"."""
    numbers: dict[int, tuple[int, ...]] = {}
    for index, cell in enumerate(cells):
        for _, title in cell.headings:
            if number := HEADING_NUMBER.match(title):
                numbers.setdefault(index, tuple(map(int, number[1].split("."))))
    return numbers


def cell_features(code_cells: int, markdown: Sequence[Prose]) -> np.ndarray:
    """(cells, CELL_FEATURES), code first. A rank is 0 where it does not apply."""
    features = np.zeros((code_cells + len(markdown), len(CELL_FEATURES)), np.float32)
    code, prose = features[:code_cells], features[code_cells:]
    code[:, 0], prose[:, 1], code[:, 2] = 1, 1, ranks(np.arange(code_cells))
    listed, numbers = listed_cells(markdown), heading_numbers(markdown)
    prose[listed, 3] = ranks(np.arange(len(listed)))
    ascending = sorted(numbers.values())
    prose[list(numbers), 4] = ranks(
        np.array([ascending.index(number) for number in numbers.values()])
    )
    for row, cell in zip(prose, markdown, strict=True):
        row[[4 + level for level, _ in cell.headings if level <= 3]] = 1
    return features


def cell_targets(features: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """(cells, 5): the rank among all cells, code, markdown, listed cells and numbered ones; 0 outside each group."""
    groups = np.column_stack([np.ones(len(features)), features[:, [0, 1, 3, 4]]]) > 0
    targets = np.zeros(groups.shape, np.float32)
    for column, members in enumerate(groups.T):
        targets[members, column] = ranks(positions[members])
    return targets
