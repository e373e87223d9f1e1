"""What the masks hide in a text, and what they leave."""

import polars as pl
import pytest

from dj_assets.filters import RULES
from dj_tests.benchmarks.masks import LABEL_OF_MASK, score


def masked(text):
    texts = pl.Series([text])
    for name in LABEL_OF_MASK:
        texts = RULES[name]().rewrite(texts)
    return texts[0]


@pytest.mark.parametrize(
    "text",
    [
        '<img src="logo@2x.png"> icon@1.5x.min.svg photo@home.JPG',
        "npm i react@18.2.0-rc.min lib@4.min.js; git clone git@example.org:team/project",
        "pi is +3.14159265",
        "at +40.7127753, +74.0059728 and +12.34567890 2.5",
        "预算为15000000000元，实际支出13812345678元，约合13912345678美元",
        "It cost $13812345678, or € 13812345678, or 13812345678 USD, and grew by +12 345 678 901 %",
        "up +1 000 000 000, or +10.000.000.000, to 15000000000",
        "a gain of +12 345 678 901,50",
        "IMG-13812345678 13812345678.jpg 212-555-0147.pdf /item/13812345678 ?id=13812345678",
        "doi:10.1108/QAOA-05-2015-0026",
        "x = f(y)+1518500249",
        "Call 2024-03-15, text 15.03.2024, mobile 2019-2023, charge-your-phone-1839906505",
        "the 1234567 mobile users; cell 1234567 bytes",
        "the numbers 03 11 24 35 41 49",
        "Upgrade to 1.2.3.4, version 10.0.19.41, v10.2.30.4, pkg==12.1.3.1 or Mozilla Chrome/120.0.0.0",
        "tool-10.20.30.40.tar.gz 10.20.30.40-beta\n4.5.4.1 The candidate shall",
    ],
)
def test_numbers_and_names_of_other_kinds_are_left(text):
    assert masked(text) == text


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("kim@example.com.pdf, kim@163.com, kim@mail.js.org", "<EMAIL>.pdf, <EMAIL>, <EMAIL>"),
        ("1.800.555.0147, +1.212.555.0147, +1.212 555 0147", "<PHONE>, <PHONE>, <PHONE>"),
        ("Registrant Phone: +1.2125550147", "Registrant Phone: <PHONE>"),
        ("+33\xa01\xa099\xa000\xa012\xa034, 0044 20 7946 0958", "<PHONE>, <PHONE>"),
        ("044 668 18 00 / 01.99.00.12.34 / (11) 4000-0100", "<PHONE> / <PHONE> / <PHONE>"),
        (
            "Phone:\n555 0147. Call me on 5550 1470 or тел. 55-50-14-70",
            "Phone:\n<PHONE>. Call me on <PHONE> or тел. <PHONE>",
        ),
        ("555 0147 office\n2125550147-Fax", "<PHONE> office\n<PHONE>-Fax"),
        ("13800138000,138-0013-8000万先生，手机号：15000000000", "<PHONE>,<PHONE>万先生，手机号：<PHONE>"),
        ("kim,212-555-0147,34,020 7946 0958,+1 (800) 500-0000", "kim,<PHONE>,34,<PHONE>,<PHONE>"),
        ("Tel: 21 212 555 0147, tel: 212 555 0147 212 555 0148 fax", "Tel: <PHONE>, tel: <PHONE> <PHONE> fax"),
        ("212-555-0147 $5 a call", "<PHONE> $5 a call"),
        ("ping 8.8.8.8, IP: 1.2.3.4, http://1.2.3.4/, 1.2.3.4:80", "ping <IP>, IP: <IP>, http://<IP>/, <IP>:80"),
        ("TCP/192.0.2.1 10.0.0.1/24", "TCP/<IP> <IP>/24"),
    ],
)
def test_personal_data_is_hidden(text, expected):
    assert masked(text) == expected


def test_a_backslash_in_a_replacement_is_put_in_as_it_is():
    assert RULES["mask_phones"](repl=r"\1\n").rewrite(pl.Series(["212-555-0147"])).to_list() == [r"\1\n"]


@pytest.mark.parametrize(("mask", "recall"), [("mask_emails", 1), ("mask_phones", 0.85), ("mask_ips", 1)])
def test_precision_and_recall_on_labelled_texts(project, real_data, mask, recall):
    found = score(project, mask, real_data)
    assert found.precision >= 0.95
    assert found.recall >= recall
