"""Finds the manual's pages, and every fenced block in them."""

import textwrap
from pathlib import Path
from typing import NamedTuple

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]


class Block(NamedTuple):
    page: Path
    line: int
    language: str
    text: str

    def __str__(self):
        return f"{self.page.name}:{self.line}"

    def compiled(self):
        """With the page's own line numbers, for tracebacks."""
        return compile("\n" * self.line + self.text, self.page, "exec")


def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text())


def inline_tokens(page):
    return [child for token in tokens(page) for child in token.children or ()]


def blocks_of(page):
    return [
        Block(page, it.map[0] + 1, it.info.strip(), textwrap.dedent(it.content))
        for it in tokens(page)
        if it.type in ("fence", "code_block")
    ]


BLOCKS = [block for page in PAGES for block in blocks_of(page)]


def block(page, words):
    """The one block of that page that has these words."""
    found = [it for it in BLOCKS if it.page.name == page and words in it.text]
    assert len(found) == 1, f"{len(found)} blocks of {page} have {words!r}"
    return found[0]


def has_test(path, name):
    return f"def {name}(" in (ROOT / path).read_text()
