"""`source.html` reaches the extractor, for HTML files and for the pages of a WARC file."""

import pytest
import trafilatura

from dj_resources.errors import UserError

PARAGRAPH = "The harbour was quiet that morning, and the boats lay still on the water while the town slept on. "
PAGE = f"""<html><body><article><h2>At sea</h2>
<p>{PARAGRAPH * 3} It was <b>very</b> calm, says <a href="/log">the log</a>.</p>
<p class="plug">Our sponsor sells the finest ropes that any sailor could ever wish to own, at a fair price.</p>
<img src="/boat.jpg" alt="A boat"><p>{PARAGRAPH * 2} The price was <del>ten</del> nine.</p>
<table><tr><td>Tide</td><td>Height</td></tr><tr><td>Spring</td><td>Seven metres</td></tr></table></article>
<div id="comments"><p>What a lovely account of the harbour this is, thank you for writing it.</p></div>
</body></html>"""


def write_warc(project):
    response = f"HTTP/1.1 200 OK\r\nContent-Type: text/html\r\n\r\n{PAGE}"
    head = "WARC/1.0\r\nWARC-Type: response\r\nWARC-Target-URI: http://example.org/news/1\r\n"
    project.write("data/b.warc", f"{head}Content-Length: {len(response)}\r\n\r\n{response}\r\n\r\n")


def extract(project, **settings):
    """The text of the page from an HTML file, and from a WARC file."""
    project.write("data/a.html", PAGE)
    write_warc(project)
    project.dataset({"path": "data", "html": settings})
    project.build()
    return project.texts()


@pytest.mark.parametrize(
    ("settings", "added", "removed"),
    [
        ({"markdown": True}, "**very**", None),
        ({"comments": True}, "lovely account", None),
        ({"links": True}, "[the log](", None),
        ({"images": True}, "![A boat](", None),
        ({"tables": False}, None, "Seven metres"),
        ({"ignore": "//p[@class='plug']"}, None, "sponsor"),
    ],
)
def test_a_setting_changes_the_text_of_both_formats(project, settings, added, removed):
    for usual, changed in zip(extract(project), extract(project, **settings), strict=True):
        assert PARAGRAPH in changed
        assert "ten" not in changed.split()
        if added:
            assert added in changed and added not in usual
        else:
            assert removed in usual and removed not in changed


def test_links_in_an_archive_are_absolute(project):
    from_file, from_archive = extract(project, links=True)
    assert "[the log](/log)" in from_file
    assert "[the log](http://example.org/log)" in from_archive


@pytest.mark.parametrize(
    ("settings", "argument"),
    [({"favor": "precision"}, "favor_precision"), ({"favor": "recall"}, "favor_recall"), ({"fast": True}, "fast")],
)
def test_the_method_is_passed_on(project, monkeypatch, settings, argument):
    def name_the_method(page, **arguments):
        return " ".join(name for name in ("favor_precision", "favor_recall", "fast") if arguments[name])

    monkeypatch.setattr(trafilatura, "extract", name_the_method)
    assert extract(project, **settings) == [argument] * 2


def test_only_a_changed_setting_reads_the_files_again(project):
    project.write("data/a.html", PAGE)
    project.dataset()
    project.run()
    project.dataset({"path": "data", "html": {"tables": True}})
    assert project.computed() == {}
    project.dataset({"path": "data", "html": {"tables": False}})
    assert "source.html" in project.cli("status").out
    assert project.computed()["web/ingest"] == 1
    assert project.published() == project.published_from_nothing()


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ({"html": {"table": False}}, 'Did you mean "tables"'),
        ({"html": {"favor": "speed"}}, "precision"),
        ({"html": {"ignore": "div.advert"}}, "write an XPath expression"),
        ({"html": {"ignore": "//div["}}, "cannot be used"),
        ({"html": {"ignore": "//a/@href"}}, "only whole elements"),
        ({"html": {"fast": True}, "format": "csv"}, "HTML and WARC"),
    ],
)
def test_check_refuses_a_wrong_setting(project, source, message):
    project.write("data/a.html", PAGE)
    project.dataset({"path": "data", **source})
    said = project.cli("check")
    assert said.code != 0
    assert message in said.err and "recipe.yaml:" in said.err


@pytest.mark.parametrize("expression", ["//p[has-class('plug')]", "//p = 1"])
def test_an_expression_that_fails_on_a_page_stops_the_run(project, expression):
    with pytest.raises(UserError, match=r"source\.html\.ignore fails"):
        extract(project, ignore=expression)


def test_the_run_warns_if_no_file_has_pages(project):
    project.write("data/a.jsonl", [{"text": PAGE}])
    project.dataset({"path": "data", "html": {"markdown": True}})
    assert any("source.html has no effect" in warning for warning in project.warnings())
