"""The shortcuts through trafilatura change no text. The reference is the library as it comes, in another process."""

import gzip
import json
import random
import re
import subprocess
import sys
from copy import copy

import pytest
import trafilatura
from lxml.etree import XPath, tostring
from trafilatura import external, xpaths

from dj_assets.io.extraction import trafilatura_compat, with_trafilatura  # noqa: F401 (it installs the shortcuts)
from dj_assets.io.extraction.narrowed_xpath import NarrowedXPath

PLAIN_TRAFILATURA = """
import json, sys, trafilatura
json.dump([trafilatura.extract(page, **settings) for page, settings in json.load(sys.stdin)], sys.stdout)
"""
SETTINGS = [
    {"include_comments": False},
    {"include_comments": False, "favor_precision": True},
    {"favor_recall": True},
    {"fast": True, "include_tables": False},
    {"output_format": "markdown", "include_links": True, "include_images": True},
]
EXPRESSIONS = [
    *(each for name in trafilatura_compat.NARROWED_LISTS for each in getattr(xpaths, name)),
    sys.modules["trafilatura.baseline"].BASIC_CLEAN_XPATH,
]
NARROWED = [each for each in EXPRESSIONS if isinstance(each, NarrowedXPath)]
SOURCE = " ".join(each.original.path for each in NARROWED)
ATTRIBUTES = sorted(set(re.findall(r"@([\w-]+)", SOURCE))) + ["class", "id"] * 6
WORDS = sorted({word for text in re.findall(r"'([^']*)'", SOURCE) for word in re.findall(r"[\w:-]+", text)})
WORDS += ["", "comments", "Comment", "Main-Content", "FullText", "OneTrust", "infinite-scroll", "mvp-post-add-box"] * 3
COMMON_TAGS = "div div div p p p section article span ul li a h1 h2 table td aside main details footer svg b"
RARE_TAGS = "script style title iframe xmp noembed noframes textarea noscript form template br img pre"
TAGS = COMMON_TAGS.split() * 8 + RARE_TAGS.split()
TEXTS = ["", " ", "a", "<&> " * 9, "The harbour was quiet that morning, and the boats lay still on the water. " * 3]


def random_element(chance, depth):
    tag = chance.choice(TAGS)
    names = chance.sample(ATTRIBUTES, chance.choice([0, 0, 1, 2]))
    attributes = "".join(f' {name}="{" ".join(chance.sample(WORDS, chance.randint(1, 2)))}"' for name in names)
    children = "".join(random_element(chance, depth - 1) for _ in range(chance.randint(0, depth)))
    return f"<{tag}{attributes}>{chance.choice(TEXTS)}{children}</{tag}>{chance.choice(TEXTS[:3])}"


def random_pages(count):
    chance = random.Random(1)
    bodies = ("".join(random_element(chance, 3) for _ in range(chance.randint(1, 8))) for _ in range(count))
    return [f"<html><body>{body}</body></html>" for body in bodies]


def assert_texts_are_those_of_plain_trafilatura(pages):
    calls = [(page, SETTINGS[number % len(SETTINGS)]) for number, page in enumerate(pages)]
    command = [sys.executable, "-c", PLAIN_TRAFILATURA]
    plain = subprocess.run(command, input=json.dumps(calls), capture_output=True, text=True, check=True)
    assert [trafilatura.extract(page, **settings) for page, settings in calls] == json.loads(plain.stdout)


def test_the_shortcuts_are_for_this_release():
    """Before changing the KNOWN constants, read the new `compare_extraction`, `readability_lxml.py` and `xpaths.py`."""
    assert trafilatura.__version__ == trafilatura_compat.KNOWN_VERSION
    assert len(NARROWED) == 11


@pytest.mark.parametrize("own", [XPath('.//p[@class="promo"]'), lambda tree: tree.findall(".//p[@class='promo']")])
def test_an_expression_that_a_user_has_added_is_left_alone(monkeypatch, own):
    for name in trafilatura_compat.NARROWED_LISTS:
        monkeypatch.setattr(xpaths, name, [getattr(each, "original", each) for each in getattr(xpaths, name)])
    monkeypatch.setattr(sys.modules["trafilatura.baseline"], "BASIC_CLEAN_XPATH", EXPRESSIONS[-1].original)
    monkeypatch.setattr(sys.modules["trafilatura.core"], "compare_extraction", external.compare_extraction)
    xpaths.OVERALL_DISCARD_XPATH.append(own)
    trafilatura_compat.install_shortcuts()
    tree = trafilatura.load_html("<html><body><p class=promo>Buy</p><p>Read</p></body></html>")
    assert [element.text for element in xpaths.OVERALL_DISCARD_XPATH[-1](tree)] == ["Buy"]


def test_a_narrowed_expression_finds_what_its_original_does():
    trees = [trafilatura.load_html(page) for page in random_pages(600)]
    for expression in NARROWED:
        limit = 1 if expression in xpaths.BODY_XPATH else None
        expected = [expression.original(tree)[:limit] for tree in trees]
        assert any(expected)
        assert [expression(tree) for tree in trees] == expected


@pytest.mark.parametrize("element", ["", "<xmp>{}</xmp>", "<title>{}</title>", "<title></title>", "<iframe></iframe>"])
def test_the_text_of_readability_is_within_its_bound(element):
    element = element.format("<&>" * 200).replace("<iframe", "<iframe src=https://youtube.com")
    article = f"<html><body><div><p>{TEXTS[-1]}</p>{element * 5}<p>{TEXTS[-1]}</p></div></body></html>"
    for page in [article] if element else random_pages(600):
        tree = trafilatura.load_html(page)
        text = tostring(external.try_readability(copy(tree)), method="text", encoding=str)
        assert len(" ".join(text.split())) <= trafilatura_compat.readability_length_bound(tree)


def test_random_pages_give_the_same_texts():
    assert_texts_are_those_of_plain_trafilatura(random_pages(300))


def test_real_pages_give_the_same_texts(real_data):
    paths = sorted(real_data.glob("html/*.html.gz"))
    assert_texts_are_those_of_plain_trafilatura([gzip.decompress(path.read_bytes()).decode() for path in paths])
