"""From a cell's source to the text that a reader sees."""

import re
from dataclasses import dataclass
from urllib.parse import unquote

from quora_kernel.extras.pretrained import importing_extras

HEADING_TAGS = ("h1", "h2", "h3", "h4", "h5", "h6")
BLOCK_TAGS = frozenset(
    {*HEADING_TAGS, "blockquote", "br", "dd", "div", "dt", "li", "ol", "p", "td", "th", "ul"}
)
SPACED_WORD = re.compile(r"\S+\s*")
# To CommonMark the first is no heading and the second is code, but their authors meant otherwise.
HEADING_UNDER_TAG = re.compile(r">[ \t\r]*\n(?= {0,3}#{1,6}\s)")
INDENT_BEFORE_TAG = re.compile(r"^[ \t]+(?=</?[a-zA-Z])", re.MULTILINE)
LONGEST_WORD = 100  # characters; longer ones are data, or a language that is written without spaces


@dataclass(frozen=True)
class Prose:
    """A markdown cell."""

    text: str
    headings: list[tuple[int, str]]  # level and title
    anchors: list[str]
    links: list[str]  # to anchors


class Cleaner:
    def __init__(self) -> None:
        with importing_extras():
            from bs4 import BeautifulSoup, ParserRejectedMarkup
            from markdown_it import MarkdownIt
        try:
            from ftfy import fix_encoding
        except ImportError:
            self.fix_encoding = None
        else:
            self.fix_encoding = fix_encoding
        self.soup = BeautifulSoup
        self.rejection = ParserRejectedMarkup
        self.renderer = MarkdownIt("commonmark").enable("table")

    def repaired(self, source: str) -> str:
        if source.isascii():
            return source
        # JSON can hold half an emoji, and tokenizers can't.
        whole = source.encode("utf-8", "replace").decode()
        return self.fix_encoding(whole) if self.fix_encoding else whole

    def prose(self, source: str) -> Prose:
        """It is rendered first, so that either syntax makes a heading, and HTML in code stays."""
        source = INDENT_BEFORE_TAG.sub("", self.repaired(source))
        source = HEADING_UNDER_TAG.sub(">\n\n", source)
        try:
            page = self.soup(self.renderer.render(source), "html.parser")
        except (self.rejection, ValueError, RecursionError):
            return Prose(source, [], [], [])
        tags = page.find_all(True)
        for tag in tags:
            if tag.name in BLOCK_TAGS:
                tag.insert(0, "\n")
                tag.append("\n")
        headings = []
        anchors = []
        links = []
        for tag in tags:
            if tag.name in HEADING_TAGS:
                title = " ".join(tag.get_text().split())
                headings.append((int(tag.name[1]), title))
            anchors += [str(tag[key]) for key in ("id", "name") if tag.has_attr(key)]
            link = str(tag.get("href", ""))
            if link.startswith("#"):
                links.append(unquote(link[1:]))
        return Prose(page.get_text().strip(), headings, anchors, links)


def both_ends(text: str, words: int) -> str:
    """The first and the last `words` words."""
    found = SPACED_WORD.findall(text)
    if len(found) > 2 * words:
        found = found[:words] + found[-words:]
    kept = "".join(found).strip()
    side = words * LONGEST_WORD
    return kept if len(kept) <= 2 * side else f"{kept[:side]} {kept[-side:]}"
