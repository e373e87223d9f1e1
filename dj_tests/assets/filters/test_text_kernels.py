"""The kernels that work on text, each against the plainest Python that says what it means."""

import json
import math
from collections import Counter

import polars as pl
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from dj_assets import kernels
from dj_assets.filters import RULES
from dj_assets.filters.masking import LINK
from dj_assets.io.json_scan import scan_fields
from dj_assets.kernels.instructions import HASH_FACTOR
from dj_assets.text import splitting
from dj_assets.text.characters import Characters
from dj_assets.text.editing import translate
from dj_assets.text.repetition import count_commonest_character_grams, count_repeats
from dj_assets.text.spans import NO_WINDOW
from dj_tests.pages import real_pages

# The long parts carry the short ones across the edges of the blocks that kernels read.
PARTS = [*'aAb1 .,:/\n\r\t"\\\x00\x1f\x7f\x85éЖ“…語のเกะั😀\u2028', "www.", "http://", "a.org/", "word " * 5, "x" * 29]
BATCHES = st.lists(st.lists(st.sampled_from(PARTS), max_size=30).map("".join), min_size=1, max_size=5)
SPLITTERS = [value for value in vars(splitting).values() if isinstance(value, splitting.Splitter)]


def characters_of(texts):
    return Characters.of(pl.Series(texts, dtype=pl.String))


def parts_of(spans):
    text = "".join(map(chr, spans.characters.code_points.tolist()))
    parts = [text[start:end] for start, end in zip(spans.starts.tolist(), spans.ends.tolist(), strict=True)]
    return [parts[start:end] for start, end in zip(spans.bounds, spans.bounds[1:], strict=False)]


def plain_split(text, splitter):
    roles = splitting._role_table(splitter).data
    parts = [""]
    previous = splitting.SEPARATOR
    for character in text:
        role = roles[ord(character)]
        is_cut_before = role in (splitting.SEPARATOR, splitting.STANDS_ALONE, splitting.STARTS_SPAN)
        has_ended = previous == splitting.STANDS_ALONE or previous == splitting.ENDS_SPAN != role
        if is_cut_before or has_ended:
            parts.append("")
        if role != splitting.SEPARATOR:
            parts[-1] += character
        previous = role
    trimmed = "".join(character for character in set(text) if roles[ord(character)] == splitting.TRIMMED)
    return [part.strip(trimmed) for part in parts if part.strip(trimmed)]


def mixed(value):
    value = (value ^ (value >> 31)) * HASH_FACTOR % 2**63
    return value ^ (value >> 29)


def plain_hash(word):
    value = HASH_FACTOR
    for character in word:
        value = (value ^ ord(character)) * HASH_FACTOR % 2**63
    return mixed(value)


def plain_window(hashes):
    return mixed(sum(value * HASH_FACTOR**power for power, value in enumerate(reversed(hashes))) % 2**63)


def plain_repeats(words, size, overlapping):
    if len(words) < size:
        return (0,) * 6
    counts = Counter()
    duplicates = []
    position = 0
    while position + size <= len(words):
        gram = tuple(words[position : position + size])
        counts[gram] += 1
        if counts[gram] > 1:
            duplicates.append("".join(gram))
        position += size if counts[gram] > 1 and not overlapping else 1
    [(top, top_count)] = counts.most_common(1)
    repeated = sum(count for count in counts.values() if count > 1)
    return len(words) - size + 1, len(duplicates), len("".join(duplicates)), repeated, top_count, len("".join(top))


def plain_commonest(text, size):
    counts = Counter(text[start : start + size] for start in range(len(text) - size + 1))
    return sum(count for _, count in counts.most_common(math.isqrt(len(counts))) if count > 1)


def check_splitting(texts):
    characters = characters_of(texts)
    assert characters.lengths.tolist() == list(map(len, texts))
    for splitter in SPLITTERS:
        assert parts_of(splitter(characters)) == [plain_split(text, splitter) for text in texts]


def check_hashes(texts):
    words = splitting.TERMS(characters_of(texts))
    hashes = [list(map(plain_hash, parts)) for parts in parts_of(words)]
    assert words.hashes(lowercase=False).tolist() == [value for own in hashes for value in own]
    windows = [
        plain_window(own[start : start + 3]) if start == 0 or start + 3 <= len(own) else NO_WINDOW
        for own in hashes
        for start in range(len(own))
    ]
    assert words.windows(3, lowercase=False).tolist() == windows


def check_repetition(texts):
    characters = characters_of(texts)
    words = splitting.CHUNKS(characters)
    for size, overlapping in [(1, True), (2, True), (3, False)]:
        found = list(zip(*count_repeats(words, size, overlapping=overlapping), strict=True))
        assert found == [plain_repeats(parts, size, overlapping) for parts in parts_of(words)]
    for size in (1, 10):
        found = count_commonest_character_grams(characters, size).tolist()
        assert found == [plain_commonest(text, size) for text in texts]


def check_editing(texts):
    series = pl.Series(texts, dtype=pl.String)
    table = {"\x00": "zero", "a": "", "b": "é", "“": '"', "😀": "😀😀"}
    assert translate(series, table).to_list() == [text.translate(str.maketrans(table)) for text in texts]
    without_links = RULES["clean_links"](repl="<link>").rewrite(series)
    assert without_links.to_list() == series.str.replace_all(LINK, "<link>").to_list()


def check_json(texts):
    for ensure_ascii in (False, True):
        lines = [json.dumps({"other": [text], "text": text}, ensure_ascii=ensure_ascii) + "\n" for text in texts]
        scanned = scan_fields("".join(lines).encode(), ["text"], 1)
        assert scanned.values[0].to_pylist() == texts
        assert list(map(json.loads, scanned.other_fields.to_pylist())) == [{"other": [text]} for text in texts]


CHECKS = [check_splitting, check_hashes, check_repetition, check_editing, check_json]


@pytest.mark.parametrize("check", CHECKS)
@settings(max_examples=60, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(texts=BATCHES)
def test_a_kernel_agrees_with_plain_python(both_kernels, check, texts):
    check(texts)


@pytest.mark.parametrize("check", CHECKS)
def test_a_kernel_agrees_with_plain_python_on_real_pages(real_data, monkeypatch, check):
    monkeypatch.setattr(kernels, "interpreter_seconds_left", 0)
    check(real_pages()[::100])


def test_an_exported_text_is_escaped_as_python_escapes_it(project):
    texts = ["".join(map(chr, range(0x100))), "plain", '"}', "\\", "語😀\u2028"]
    project.write("data/a.jsonl", [{"n": 1, "text": text} for text in texts])
    project.recipe({"web": {"source": "data", "export": {"file": "kept.jsonl"}}})
    project.build()
    lines = ['{"n": 1,"text":%s}\n' % json.dumps(text, ensure_ascii=False) for text in texts]  # noqa: UP031
    assert (project.folder / "kept.jsonl").read_bytes() == "".join(lines).encode()
