import random
import re

import ftfy
import polars as pl
import pytest

from dj_assets.filters import RULES
from dj_assets.filters.masking import LINK
from dj_tests.pages import real_pages


def cleaned(name, texts, **settings):
    return RULES[name](**settings).rewrite(pl.Series(texts, dtype=pl.String)).to_list()


def test_whitespace_is_normalized_and_paragraphs_are_kept():
    texts = [" a \t b\u00a0c\u3000 d ", "a \r\n b\rc", "a\n \n\t\n\nb", "", "plain text\n\nstays"]
    assert cleaned("normalize_whitespace", texts) == ["a b c d", "a\nb\nc", "a\n\nb", "", texts[-1]]


@pytest.mark.parametrize(
    "block",
    [
        "```python\ndef f():\n    return  1\n\n\n\n\tpass  \n```",
        "~~~\n  a\n```\n  b\n~~~",
        "````md\n```\n    inner\n```\n  outer\n````",
        "1. ```sh\n   if a; then\n     b\n   ```",
        "   ```\n   in a list\n   ```",
        "> ```\n>     quoted\n> ```",
    ],
)
def test_a_fenced_block_keeps_its_white_space(block):
    text = f"  Try  this: \n\n\n{block}\n\n\n  Or   this:\n{block}\n"
    expected = f"Try this:\n\n{block}\n\nOr this:\n{block}"
    texts = [" a  b", text, block, text.replace("\n", "\r\n")]
    assert cleaned("normalize_whitespace", texts) == ["a b", expected, block, expected]


def test_only_backticks_open_a_block_that_is_never_closed():
    texts = ["So:\n```c\nif (a)\n    b;\n", "Title\n~~~~~\n  a  b", "```x```  y\n  z", "a  ```\n  b"]
    expected = ["So:\n```c\nif (a)\n    b;", "Title\n~~~~~\na b", "```x``` y\nz", "a ```\nb"]
    assert cleaned("normalize_whitespace", texts) == expected


def test_code_in_a_chat_keeps_its_indentation(project):
    code = "```python\ndef f():\n    return 1\n```"
    chat = {"messages": [{"role": "user", "content": " Code,  please"}, {"role": "assistant", "content": code}]}
    project.sift([chat], "normalize_whitespace")
    assert [message["content"] for message in project.show()[0]["messages"]] == ["Code, please", code]


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("whitespace_normalization", "\n a\t\tb\u00a0c\n\n\nd\u3000", "a  b c\n\n\nd"),
        ("punctuation_normalization", "“Well…”—he said，「好」。", '"Well..." - he said,"好".'),
        ("fix_unicode", "The cafÃ© &amp; ﬁsh’s\x00", "The café & fish's"),
        ("clean_email", "Ask a.b@example.org, or @me.", "Ask , or @me."),
        ("clean_links", "See https://example.org/a_(b)?c=1. Or (www.example.org), e.g.", "See . Or (), e.g."),
        ("mask_emails", "写信给José.O'Neil@Mail.Example.ORG。", "写信给<EMAIL>。"),
        ("mask_phones", "+44 20 7946 0958, (212) 555-0147,212-555-0148.", "<PHONE>, <PHONE>,<PHONE>."),
        ("mask_phones", "电话13800138000。01 23 45 67 89", "电话<PHONE>。<PHONE>"),
        ("mask_ips", "192.0.2.1:80 192.0.2.2 192.0.2.3. [2001:db8::1]", "<IP>:80 <IP> <IP>. [<IP>]"),
        ("mask_ips", "10.0.0.1-10.0.0.9", "<IP>-<IP>"),
        ("mask_phones", "415-555-0134x12", "<PHONE>"),
        ("c4_quality", "Menu\nIt rained all day.[1]\nRead our privacy policy now.\nOk.", "It rained all day."),
    ],
)
def test_a_cleaner_makes_its_edit(both_kernels, name, text, expected):
    assert cleaned(name, ["", text, "plain"])[1] == expected


@pytest.mark.parametrize("name", ["mask_emails", "mask_phones", "mask_ips"])
def test_masks_leave_what_only_resembles_an_address(name):
    text = "On 2024-03-15 at 10:30:45, 1,234,567 of v1.2.3.4.5 cost 999.1.1.1; ISBN 978-0-306-40615-7, std::map, a@b"
    assert cleaned(name, [text]) == [text]


def test_a_replacement_is_put_in_as_it_is():
    assert cleaned("mask_ips", ["at 192.0.2.1 now"], repl="$1") == ["at $1 now"]
    assert cleaned("clean_email", ["a\nb c"], pattern="a.b", repl="${0}") == ["${0} c"]


def test_fix_unicode_gives_what_ftfy_gives(real_data):
    pages = real_pages()[2800:3600]
    broken = [page[:500].encode().decode("cp1252", "ignore") for page in pages[::5]]
    chance, odd = random.Random(0), "aeÃÂ©€™â \r\n&;ltﬁＡ’\u0301\x1b[m\x85\u2028\ufeff\x9d"
    texts = pages + broken + ["".join(chance.choices(odd, k=6)) for _ in range(5000)]
    assert cleaned("fix_unicode", texts) == list(map(ftfy.fix_text, texts))


@pytest.mark.parametrize("form", ["NFC", "NFKD"])
def test_fix_unicode_repairs_texts_of_many_lines_as_ftfy_does(form):
    chance = random.Random(1)
    parts = [*"aÃÂ©€™â \r\n\n\n<ﬁ’é\u0301\x85\u2028\ufeff", "&amp;", "&lt;", "Ã©", "Ã\n", "\x1b[m"]
    texts = ["".join(chance.choices(parts, k=chance.randint(0, 14))) for _ in range(3000)]
    expected = [ftfy.fix_text(text, normalization=form) for text in texts]
    assert cleaned("fix_unicode", texts, normalization=form) == expected


def test_characters_of_any_width_are_replaced_as_python_replaces_them(both_kernels):
    table = {"a": "", "é": "😀😀", "語": "a", "😀": "語"}
    texts = ["".join(random.Random(n).choices("abéè語誤😀😁", k=n % 9)) for n in range(300)]
    expected = [text.translate(str.maketrans(table)) for text in texts]
    assert cleaned("punctuation_normalization", texts, also=table) == expected


def test_looking_only_near_marks_misses_no_link(real_data):
    expected = [re.sub(LINK, "", page) for page in real_pages()[3000:3800]]
    assert expected != real_pages()[3000:3800]
    assert cleaned("clean_links", real_pages()[3000:3800]) == expected
