"""Name augmentation: the same passage about people with other names."""

import re
from dataclasses import replace

from quora_kernel.extras.pronouns.passages import Passage

FEMALE_NAMES = (("Alice", "Kate"), ("Elizabeth", "Mary"), ("Kate", "Elizabeth"), ("Mary", "Alice"))
MALE_NAMES = (("John", "Michael"), ("James", "Henry"), ("Michael", "James"), ("Henry", "John"))


def whole(name: str) -> re.Pattern[str]:
    return re.compile(rf"(?<!\w){re.escape(name)}(?!\w)")


def replaceable(passage: Passage, candidate: int, placeholder: str) -> bool:
    """`candidate` is 1 for A and 2 for B."""
    text = passage.text
    name = passage.mentions()[candidate]
    parts = name.split()
    if len(parts) > 2 or whole(placeholder).search(text):
        return False
    rest = whole(name).sub(" ", text)
    if len(parts) == 2 and any(whole(part).search(rest) for part in parts):
        return False
    # The mention must be one of the occurrences, and none of them may lie in another mention.
    found = [match.span() for match in whole(name).finditer(text)]
    others = [span for index, span in enumerate(passage.spans) if index != candidate]
    return passage.spans[candidate] in found and not any(
        start < other_end and other_start < end
        for start, end in found
        for other_start, other_end in others
    )


def renamed(passage: Passage, placeholders: tuple[str, str]) -> Passage:
    edits = sorted(
        (*match.span(), placeholder)
        for candidate, placeholder in enumerate(placeholders, 1)
        if replaceable(passage, candidate, placeholder)
        for match in whole(passage.mentions()[candidate]).finditer(passage.text)
    )
    text = passage.text
    for start, end, placeholder in reversed(edits):
        text = text[:start] + placeholder + text[end:]

    def moved(place: int) -> int:
        return place + sum(
            len(placeholder) - (end - start) for start, end, placeholder in edits if end <= place
        )

    spans = tuple((moved(start), moved(end)) for start, end in passage.spans)
    return replace(passage, text=text, spans=spans)


def versions_of(passage: Passage) -> list[Passage]:
    """The passage itself, and four with other names of the pronoun's gender."""
    pairs = FEMALE_NAMES if passage.feminine() else MALE_NAMES
    return [passage, *(renamed(passage, names) for names in pairs)]
