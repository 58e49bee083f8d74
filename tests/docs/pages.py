"""The pages of the manual, and the fenced blocks in them."""

import re
import shlex
from dataclasses import dataclass
from pathlib import Path
from textwrap import dedent

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FENCE = re.compile(r"(?ms)^ *```(\w*)[^\n]*\n(.*?)^ *```")


@dataclass(frozen=True)
class Block:
    page: str
    language: str
    text: str

    def __str__(self):
        return f"{self.page}: {' '.join(self.text.split())[:70]}"

    @property
    def commands(self):
        """Each command of a shell block, without its comment. It may span several lines."""
        commands, pending = [], ""
        for line in self.text.splitlines(keepends=True):
            pending += line
            try:
                words = shlex.split(pending, comments=True)
            except ValueError:  # a quotation is still open
                continue
            if not line.rstrip().endswith(("|", "\\")):
                commands += [re.sub(r"\s+# .*", "", pending).strip()] if words else []
                pending = ""
        assert not pending, f"{self} ends in the middle of a command"
        return commands


BLOCKS = [
    Block(page.name, language, dedent(text))
    for page in PAGES
    for language, text in FENCE.findall(page.read_text(encoding="utf-8"))
]


def block_with(page, words):
    found = [block for block in BLOCKS if block.page == page and words in block.text]
    assert len(found) == 1, f"{len(found)} blocks in {page} have {words!r}"
    return found[0]


def prose_of(page):
    """The page on one line, for finding a sentence however it is wrapped."""
    [path] = [path for path in PAGES if path.name == page]
    return " ".join(path.read_text(encoding="utf-8").split())
