"""The report as its reader sees it."""

import re
from html.parser import HTMLParser

from dj_assets.cli.report import GENERATOR_TAG

VOID = {"meta"}
ENDS = {"td": {"td", "th"}, "th": {"td", "th"}, "tr": {"td", "th", "tr"}}
"""The open elements that a start tag closes."""


class Node:
    def __init__(self, tag, attributes=()):
        self.tag, self.attributes, self.children = tag, dict(attributes), []

    def walk(self):
        for child in self.children:
            if isinstance(child, Node):
                yield child
                yield from child.walk()

    def all(self, name):
        """By tag or class."""
        return [node for node in self.walk() if name in (node.tag, *node.attributes.get("class", "").split())]

    def at(self, name):
        [found] = [node for node in self.walk() if node.attributes.get("id") == name]
        return found

    def has(self, name):
        return any(node.attributes.get("id") == name for node in self.walk())

    @property
    def raw(self):
        return "".join(child.raw if isinstance(child, Node) else child for child in self.children)

    @property
    def text(self):
        return " ".join(self.raw.split())

    @property
    def rows(self):
        """A table's cells that are not empty, without its header."""
        return [[cell.text for cell in row.all("td") if cell.text] for row in self.all("tr") if row.all("td")]

    def chart(self, signal):
        [found] = [card for card in self.all("signal") if card.all("b")[0].text == signal]
        return found

    @property
    def bars(self):
        """By label, a chart's rows of each fate."""
        tips = [node.raw for node in self.all("title")] + [row.attributes["title"] for row in self.all("tr")]
        return {
            tip.rpartition(": ")[0]: {
                fate: int(rows.replace(",", "")) for rows, fate in re.findall(r"\n(\S+) (.+)", tip)
            }
            for tip in tips
        }

    @property
    def examples(self):
        """Each one's heading, place and first text."""
        return [
            (
                "".join(node.text for node in example.all("source")[0].all("b")),
                example.all("place")[0].text,
                "".join(node.raw for node in example.all("quote")[0].all("said")) or example.all("quote")[0].text,
            )
            for example in self.all("example")
        ]


class _Parser(HTMLParser):
    def __init__(self):
        super().__init__()
        self.open = [Node("page")]

    def handle_starttag(self, tag, attributes):
        while self.open[-1].tag in ENDS.get(tag, ()):
            self.open.pop()
        self.open[-1].children.append(node := Node(tag, attributes))
        self.open += [node] * (tag not in VOID)

    def handle_endtag(self, tag):
        while tag == "table" and self.open[-1].tag in ENDS["tr"]:
            self.open.pop()
        assert self.open.pop().tag == tag

    def handle_data(self, data):
        self.open[-1].children.append(data)


def report(project):
    said = project.cli("report")
    assert said.code == 0, said.err
    content, parser = (project.folder / "report.html").read_bytes(), _Parser()
    parser.feed(content.decode())
    [page] = parser.open
    assert GENERATOR_TAG in content
    assert all(page.has(link.attributes["href"].removeprefix("#")) for link in page.all("a"))
    return page
