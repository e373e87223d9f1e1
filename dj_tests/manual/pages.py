"""The README and the docs, as a Markdown parser reads them."""

import posixpath
import re
from functools import cache
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
DOCS = sorted(path.relative_to(ROOT).as_posix() for path in ROOT.glob("docs/**/*.md"))
PAGES = ["README.md", "deploy/README.md", *DOCS]


@cache
def tokens(page):
    return MarkdownIt().enable("table").parse((ROOT / page).read_text(encoding="utf-8"))


def inline(page, *kinds):
    return [child for token in tokens(page) for child in token.children or () if child.type in kinds]


def blocks(page, language):
    return [token.content for token in tokens(page) if token.type == "fence" and token.info == language]


def anchors(page):
    """As GitHub makes them."""
    titles = [tokens(page)[n + 1].content for n, token in enumerate(tokens(page)) if token.type == "heading_open"]
    return [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]


def link_targets(page):
    """Each local link and image, as a path from the repository's root and an anchor."""
    targets = []
    for link in inline(page, "link_open", "image"):
        target = link.attrs.get("href") or link.attrs["src"]
        if "://" in target:
            continue
        name, _, anchor = target.partition("#")
        path = posixpath.normpath(posixpath.join(posixpath.dirname(page), name)) if name else page
        targets.append((path, anchor))
    return targets


def modules(page):
    """The Python examples that start with a file's name, by that name."""
    return {found[1]: block for block in blocks(page, "python") if (found := re.match(r"# (\S+\.py)\n", block))}
