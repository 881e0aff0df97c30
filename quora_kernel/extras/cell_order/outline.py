"""What a notebook's headings tell of its order, and the eight features of a cell."""

import re
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from quora_kernel.extras.cell_order.cleaning import Prose
from quora_kernel.tasks.averaging import ranks

CELL_FEATURES = 8
CODE, MARKDOWN, CODE_RANK, CONTENTS_RANK, NUMBER_RANK = range(5)  # their columns
HEADINGS = {1: 5, 2: 6, 3: 7}  # and the column of each level of heading
FEWEST_ENTRIES = 3  # of a table of contents
HEADING_NUMBER = re.compile(
    r"\W*(?:(?:chapter|example|exercise|part|question|section|step|task)\W*)?"
    r"(\d{1,2}(?:\.\d{1,2})*)(?:[.):](?!\d)|\s|$)",
    re.IGNORECASE,
)


def title_keys(title: str) -> list[str]:
    """With its number and without, as a table of contents may leave the numbering to its list."""
    number = HEADING_NUMBER.match(title)
    forms = (title, title[number.end() :]) if number else (title,)
    keys = [" ".join(re.findall(r"\w+", form.lower())) for form in forms]
    return [key for key in keys if key]


def listed_cells(cells: Sequence[Prose]) -> list[int]:
    """In the order of the table of contents: the cell whose lines, or links, name the most."""
    owners = defaultdict(set)
    for index, cell in enumerate(cells):
        titles = [key for _, title in cell.headings for key in title_keys(title)]
        for key in titles + [f"#{anchor}" for anchor in cell.anchors]:
            owners[key].add(index)

    def named(entries: list[list[str]], lister: int) -> list[int]:
        """An entry counts if one of its keys fits just one other cell."""
        found: list[int] = []
        for keys in entries:
            for key in keys:
                others = owners.get(key, set()) - {lister}
                if len(others) == 1:
                    found += others
                    break
        return list(dict.fromkeys(found))

    tables = []
    for index, cell in enumerate(cells):
        lines = [title_keys(line) for line in cell.text.splitlines() if line]
        links = [[f"#{link}", *title_keys(link)] for link in cell.links]
        tables += [named(lines, index), named(links, index)]
    longest = max(tables, key=len, default=[])
    return longest if len(longest) >= FEWEST_ENTRIES else []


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
    features = np.zeros((code_cells + len(markdown), CELL_FEATURES), np.float32)
    code = features[:code_cells]
    code[:, CODE] = 1
    code[:, CODE_RANK] = ranks(np.arange(code_cells))

    prose = features[code_cells:]
    prose[:, MARKDOWN] = 1
    listed = listed_cells(markdown)
    prose[listed, CONTENTS_RANK] = ranks(np.arange(len(listed)))
    numbers = heading_numbers(markdown)
    ascending = sorted(numbers.values())
    places = [ascending.index(number) for number in numbers.values()]
    prose[list(numbers), NUMBER_RANK] = ranks(np.array(places))
    for row, cell in zip(prose, markdown, strict=True):
        row[[HEADINGS[level] for level, _ in cell.headings if level in HEADINGS]] = 1
    return features


def cell_targets(features: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """(cells, 5): the rank among all, code, markdown, listed and numbered cells; 0 for others."""
    marks = features[:, [CODE, MARKDOWN, CONTENTS_RANK, NUMBER_RANK]]
    groups = np.column_stack([np.ones(len(features)), marks]) > 0
    targets = np.zeros(groups.shape, np.float32)
    for column, members in enumerate(groups.T):
        targets[members, column] = ranks(positions[members])
    return targets
