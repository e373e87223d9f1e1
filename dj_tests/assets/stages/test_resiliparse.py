"""`source.html.extractor: resiliparse`, for HTML files and for the pages of a WARC file."""

import gzip
import random
import re
import sys

import pytest

from dj_assets.io.extraction.document import Document
from dj_assets.io.extraction.extract import extract
from dj_assets.io.options import HtmlOptions
from dj_assets.stages.ingest import step
from dj_resources.errors import UserError
from dj_tests.assets.stages import test_html_settings
from dj_tests.assets.stages.test_html_settings import PAGE, PARAGRAPH

FAST = {"extractor": "resiliparse"}
RUSSIAN = "Гавань была тиха в то утро, и лодки стояли на воде, пока город ещё спал."
FONTS = b"".join(b"<font size=%d>" % size for size in range(1000))
UNCLOSED = "the page leaves too many formatting tags unclosed"


def extracted(page, **settings):
    return extract(Document("html", page, "a.html"), HtmlOptions(**FAST | settings))


def test_both_formats_give_the_article(project):
    from_file, from_archive = test_html_settings.extract(project, **FAST, ignore="p.plug")
    first = f"{PARAGRAPH * 3}It was very calm, says the log."
    second = f"{PARAGRAPH * 2}The price was nine."
    assert from_file == from_archive
    assert from_file.split() == f"At sea {first} {second} Tide Height Spring Seven metres".split()


def test_tables_and_comments_can_be_chosen():
    page = PAGE.replace('id="comments"', 'class="comments"').encode()
    assert "Seven metres" in extracted(page).text
    assert "Seven metres" not in extracted(page, tables=False).text
    assert "lovely account" not in extracted(page).text
    assert "lovely account" in extracted(page, comments=True).text


@pytest.mark.parametrize(
    ("page", "text"),
    [
        (f"\ufeff<title>No</title><p>{RUSSIAN}".encode(), RUSSIAN),
        (f"<p>{RUSSIAN}".encode("utf-16"), RUSSIAN),
        (f"<meta charset=koi8-r><p>{RUSSIAN}".encode("koi8-r"), RUSSIAN),
        (f"<meta charset=nonsense><p>{RUSSIAN}".encode("cp1251"), RUSSIAN),
        (f"<meta charset=utf-8><p>{RUSSIAN}ж".encode()[:-1], RUSSIAN),
        (rb"<meta charset=unicode_escape><p>a\ud800" + b"\xe9", "a?é"),
        (b"<div>" * 500 + b"Deep", "Deep"),
        (b"<p>Long" * 5000, "\n\n".join(["Long"] * 5000)),
        (b"No tags", "No tags"),
    ],
    ids=["bom", "utf-16", "declared", "guessed", "cut short", "surrogate", "deep", "long", "plain"],
)
def test_an_odd_page_is_read(page, text):
    assert extracted(page).text == text


@pytest.mark.parametrize(
    "row", ["<p><font size={}>Word</font>", "<p><font size=1>Word", "<tr><td><font size={}>Word", "<p><b><a id={}>Word"]
)
def test_tags_that_the_parser_does_not_pile_up_are_no_reason_to_set_a_page_aside(row):
    page = "<table><tr><td>" + "".join(map(row.format, range(2000)))
    assert extracted(page.encode()).text.split() == ["Word"] * 2000


@pytest.mark.parametrize(
    ("page", "reason"),
    [
        (b"", "the page has no main text"),
        (b"<script>a()</script><nav><a href=/>Home</a></nav>", "the page has no main text"),
        (random.Random(0).randbytes(2000), "the page is binary data"),
        (b"<div>" * 100_000 + b"Deep", "the page's elements are nested over 4,000 deep"),
        (b"<p>" + FONTS + b"<p>x" * 1000, UNCLOSED),
        (b"</font>" * 1000 + b"<table><td>" + FONTS.replace(b"<", b"<p>x<"), UNCLOSED),
        (b"<p><A href=" + b"x" * 40_000 + b">" + b"<p>x" * 5000, UNCLOSED),
    ],
    ids=["empty", "only a menu", "binary", "too deep", "open fonts", "open fonts in a cell", "an open link"],
)
def test_a_page_without_text_has_a_reason(page, reason):
    assert extracted(page) == ("", reason, False, False)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"markdown": True}, "markdown: only trafilatura has this setting"),
        ({"favor": "precision"}, "favor: only trafilatura has this setting"),
        ({"ignore": "//aside"}, "Write a CSS selector"),
        ({"ignore": ["aside", "div["]}, "this CSS selector cannot be used"),
    ],
)
def test_check_refuses_a_setting_that_would_do_nothing(project, settings, message):
    project.write("data/a.html", PAGE)
    project.dataset({"path": "data", "html": FAST | settings})
    said = project.cli("check")
    assert said.code != 0
    assert message in said.err and "recipe.yaml:" in said.err


def test_only_the_chosen_library_is_needed_and_another_version_reads_again(project, monkeypatch):
    monkeypatch.setitem(sys.modules, "trafilatura", None)
    test_html_settings.extract(project, **FAST)
    monkeypatch.setitem(sys.modules, "resiliparse", None)
    project.build()
    monkeypatch.setattr(step, "_installed_version", {"resiliparse": "99"}.get)
    with pytest.raises(UserError, match=r"needs resiliparse. Install dj-assets with its \[resiliparse\] extra"):
        project.build()


def test_it_agrees_with_trafilatura_on_real_pages_as_the_guide_says(real_data):
    def phrases(text):
        words = re.findall(r"\w+", text)
        return {tuple(words[start : start + 4]) for start in range(len(words) - 3)}

    found = []
    extra = []
    for path in sorted(real_data.glob("html/*.html.gz")):
        page = gzip.decompress(path.read_bytes())
        fast = phrases(extracted(page).text)
        exact = phrases(extracted(page, extractor="trafilatura").text)
        found.append(len(fast & exact) / len(exact))
        extra.append(len(fast - exact) / len(fast))
    assert sum(found) / len(found) == pytest.approx(0.97, abs=0.01)
    assert sum(extra) / len(extra) == pytest.approx(0.08, abs=0.01)
