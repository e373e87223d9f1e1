"""The rules for LaTeX, source code and HTML, and those that remove words. `make bench` compares them with a peer's."""

import gzip

import polars as pl
import pytest
from tokenizers import Tokenizer

from dj_assets.filters import RULES
from dj_assets.filters.tokens import DEFAULT_TOKENIZER

AS_THEIRS = {"with_previous_character": True}


@pytest.mark.parametrize(
    ("name", "settings", "text", "expected"),
    [
        ("clean_copyright", {}, "a /** COPYRIGHT\n * x */b /* copyright */", "a b /* copyright */"),
        ("clean_copyright", {}, "// x\n/* Usage */ /* Copyright */", "// x\n/* Usage */ /* Copyright */"),
        ("clean_copyright", {}, "# a\n\n-- b\n// c\ncode\n# d", "code\n# d"),
        ("clean_copyright", {}, "# only", ""),
        ("clean_html", {}, "<p>A &amp; <b>B</b></p><ul><li>one</li><li>two</li></ul>", "A & B\n*one\n*two"),
        ("clean_html", {}, "", ""),
        ("clean_ip", {"repl": "#"}, "at 10.0.0.255, 1.2.3 and 1:2:3:4:5:6:7:ff", "at #, 1.2.3 and #"),
        ("replace", {"pattern": "<.*?>", "repl": "$0"}, "a<b\n>c", "a$0c"),
        ("remove_long_words", {"max_len": 4}, "a  longer (four)\t \tb\n\nlonger\n c ", "a (four)\tb\nc"),
        ("remove_long_words", {"min_len": 2, "max_len": 3}, "\ta ab ééé 12345", "ab ééé"),
        ("remove_words_with_substrings", {}, "see (www.a.org) //note a//b\thref\nend", "see //note\nend"),
        (
            "remove_latex_header",
            {},
            "\\partial{x}\\subsection*[a]{B}\n\\section{C}",
            "\\subsection*[a]{B}\n\\section{C}",
        ),
        ("remove_latex_header", {}, "no heading", ""),
        ("remove_latex_header", {"drop_no_head": False}, "no heading", "no heading"),
        ("remove_latex_bibliography", {}, "\\bibliographystyle{a}\\bibliography{b}\nc", "\\bibliographystyle{a}"),
        ("remove_latex_comments", {}, "% a\nb%c\n5\\% d\\\\% e\n%\nf", "b\n5\\% d\\\\\nf"),
        ("remove_latex_comments", {"multiline": False}, "% a\nb % c", "% a\nb "),
        ("remove_latex_comments", AS_THEIRS, "% a\nxb%c\n% d\ne", "x\ne"),
        ("expand_latex_macros", {}, "\\def\\R {\\bbé}\n$\\R^2$ \\Rx", "\\def\\bbé {\\bbé}\n$\\bbé^2$ \\Rx"),
        ("expand_latex_macros", {}, "\\newcommand{\\a}[1]{x}\n\\a{y}", "\\newcommand{\\a}[1]{x}\n\\a{y}"),
    ],
)
def test_a_cleaner_gives(name, settings, text, expected):
    assert RULES[name](**settings).rewrite(pl.Series([text, ""])).to_list() == [expected, ""]


def test_macros_that_are_made_of_one_another_do_not_fill_the_memory():
    text = "".join(f"\\def\\m{n}{{\\m{n + 1} \\m{n + 1} }}\n" for n in range(60))
    [expanded] = RULES["expand_latex_macros"]().rewrite(pl.Series([text]))
    assert 100_000 < len(expanded) <= 1_000_000


def test_tokens_are_counted_as_the_tokenizer_does(project):
    texts = ["Plain words are here.", "0x1f 0x2e 0x3d 0x4c", "Two words"]
    tokenizer = Tokenizer.from_pretrained(DEFAULT_TOKENIZER)
    rules = [{"token_num": {"min_num": 3}}, {"letters_per_token": {"min_ratio": 1.5}}]
    assert project.sift(texts, *rules) == texts[:1]
    assert project.drops() == [(2, "ratio", 8 / len(tokenizer.encode(texts[1]))), (3, "tokens", 2)]


def test_runs_of_words_count_as_words(project):
    project.write("list.txt", "a-b\nb-c-d\nc\nd-a")
    rule = {"file": "list.txt", "split": "spaces", "groups": [2, 3], "group_separator": "-", "max_ratio": 0}
    assert project.sift(["A (b) c  d", "a", ""], {"flagged_words": rule}) == ["a", ""]
    assert project.drops() == [(1, "ratio", 3 / (4 + 3 + 2))]


def test_rows_are_kept_by_their_files_ending_also_in_a_pool(project):
    project.write("data/a.txt", "plain")
    project.write("data/b.MD", "marked")
    project.write("data/c.txt.gz", gzip.compress(b"packed"))
    project.write("other.jsonl", [{"text": "said", "__dj__suffix__": ".md"}, {"text": "unsaid"}])
    pool = {"from": ["one", "two"], "filter": [{"suffix": {"suffixes": [".md", ".txt.gz"]}}]}
    project.recipe({"one": {"source": "data"}, "two": {"source": "other.jsonl"}, "web": pool})
    project.build()
    assert project.texts() == ["marked", "packed", "said"]
