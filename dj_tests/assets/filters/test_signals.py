"""Each signal against the plainest Python that says what it means."""

import random
from collections import Counter

import pytest
from py3langid.langid import MODEL_FILE, LanguageIdentifier

from dj_assets.filters import RULES
from dj_assets.text import repetition
from dj_assets.text.documents import Documents
from dj_assets.text.language import LanguageDetector
from dj_assets.text.language_codes import CODES
from dj_tests.pages import paragraphs, real_pages

PARTS = ["a", "b", "ab", "B", " ", " ", "\n", "\r\n", "\n\n", "\t", ".", "1", "é", "語", "😀", "\u2028"]
TEXTS = ["", *("".join(random.Random(n).choices(PARTS, k=n % 60)) for n in range(300))]


def signals(name, texts, **settings):
    return {key: list(values) for key, values in RULES[name](**settings).signals(Documents.of(texts)).items()}


def runs(items, size):
    return Counter(tuple(items[start : start + size]) for start in range(len(items) - size + 1))


def spaced_words(text):
    words = (word.strip(".1\r😀") for word in text.replace("\n", " ").replace("\t", " ").split(" "))
    return [word.lower() for word in words if word]


def character_repetition(text):
    counts = sorted(runs(text, 3).values(), reverse=True)
    return sum([count for count in counts if count > 1][: int(len(counts) ** 0.5)]) / max(sum(counts), 1)


def word_repetition(text):
    counts = runs(spaced_words(text), 2).values()
    return sum(count for count in counts if count > 1) / max(sum(counts), 1)


DEFINITIONS = [
    ("text_length", {}, len),
    ("alphanumeric", {}, lambda text: sum(map(str.isalnum, text)) / max(len(text), 1)),
    ("special_characters", {}, lambda text: sum(char in " \r\n\t.1😀" for char in text) / max(len(text), 1)),
    ("average_line_length", {}, lambda text: len(text) / max(len(text.splitlines()), 1)),
    ("maximum_line_length", {}, lambda text: max(map(len, text.splitlines()), default=0)),
    ("words_num", {"split": "spaces"}, lambda text: len(spaced_words(text))),
    ("character_repetition", {"rep_len": 3}, character_repetition),
    ("word_repetition", {"rep_len": 2, "split": "spaces"}, word_repetition),
]


@pytest.mark.parametrize(("name", "settings", "definition"), DEFINITIONS, ids=[each[0] for each in DEFINITIONS])
def test_a_signal_is_what_its_definition_says(both_kernels, name, settings, definition):
    [found] = signals(name, TEXTS, **settings).values()
    assert found == pytest.approx(list(map(definition, TEXTS)))


def test_a_long_text_is_counted_in_several_passes_to_the_same_result(monkeypatch):
    monkeypatch.setattr(repetition, "GRAMS_PER_PASS", 512)
    text = "".join(TEXTS)
    assert signals("character_repetition", [text], rep_len=3)["ratio"] == [character_repetition(text)]


def test_punctuation_is_cut_from_words_as_spacy_cuts_it(both_kernels):
    text = "(Don't!) e.g. well-known 3.5% $20 www.example.org/a-b wait... it's 1-2"
    tokens = Documents.of([text]).tokens
    expected = "( Do n't ! ) e.g. well - known 3.5 % $ 20 www.example.org/a-b wait ... it 's 1 - 2"
    assert [text[start:end] for start, end in zip(tokens.starts, tokens.ends, strict=True)] == expected.split()


def prose(count=12):
    chance = random.Random(0)
    words = ["".join(chance.choices("abcdefgh", k=5)) for _ in range(count * 10)]
    return [
        "{} the {} {} {} {} and {} {} {} {} {}.".format(*words[start : start + 10])
        for start in range(0, len(words), 10)
    ]


GOOD = "\n".join(prose())


@pytest.mark.parametrize(
    ("rule", "text", "signal", "value"),
    [
        ("gopher_quality", prose()[0], "words", 12),
        ("gopher_quality", GOOD + " #" * 24, "hashes_per_word", 24 / 180),
        ("gopher_quality", "\n".join(f"• {line}" for line in prose()), "bullet_lines", 1),
        ("gopher_quality", GOOD.replace(".\n", "...\n", 6), "ellipsis_lines", 0.5),
        ("gopher_quality", GOOD + " 1234" * 44, "alphabetic_words", 0.72),
        ("gopher_quality", GOOD.replace(" and ", " und "), "stop_words", 1),
        ("gopher_repetition", "", "chars", 0),
        ("gopher_repetition", "\n\n".join(prose(6) * 2), "repeated_paragraphs", 0.5),
        ("gopher_repetition", GOOD + "\nOk" * 8, "repeated_lines", 0.35),
        ("gopher_repetition", "buy now " * 9 + "or never", "top_2gram_chars", 63 / 80),
        ("fineweb_quality", GOOD.replace(".", ""), "punctuated_lines", 0),
        ("fineweb_quality", "One.\nTwo.\nThree.\n" + prose()[0], "short_lines", 0.75),
        ("fineweb_quality", "\n".join(prose(4) + prose(1)), "repeated_line_chars", 0.2),
        ("c4_quality", "\n".join(prose(4)), "sentences", 4),
        ("c4_quality", GOOD + "\nIt sets x = {1} here.", "curly_brackets", 1),
        ("c4_quality", GOOD + "\nLorem ipsum dolor sit amet.", "lorem_ipsum", 1),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_heuristic_names_the_check_that_failed(project, rule, text, signal, value):
    assert project.sift([GOOD, text], rule) == [GOOD]
    assert project.drops() == [(2, signal, pytest.approx(value))]


@pytest.mark.parametrize("language", ["en", "zh", "th", "ru"])
def test_prose_is_kept_whether_or_not_it_has_spaces(project, real_data, language):
    found = paragraphs(real_data, language)
    articles = ["\n".join(found[start : start + 5]) for start in range(0, len(found), 5)]
    heuristics = ["gopher_repetition", "gopher_quality", "fineweb_quality", "c4_quality"]
    kept = project.sift(articles, {"words_num": {"min_num": 100}}, "word_repetition", *heuristics)
    assert len(kept) >= 0.85 * len(articles)


def test_japanese_is_counted_without_spaces_and_splitting_at_spaces_is_warned_of(project):
    text = "きのうは雨がふっていたので、図書館でコンピューターの本を読みました。"
    assert project.sift([text, "short"], "words_num") == [text]
    assert project.sift([text, "one two three four five six seven eight nine ten"], {"words_num": {"split": "spaces"}})
    assert "dropped 1 row in scripts that have none" in project.warnings()[0]


def test_languages_are_those_that_py3langid_gives(real_data):
    texts = [page[:3000] for page in real_pages()[3300:3700]] + ["", "OK THEN, LET US GO"]
    library = LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)
    detector = LanguageDetector()
    probabilities = detector.probabilities(Documents.of(texts).text)
    expected = list(map(library.classify, texts))
    assert [detector.codes[index] for index in probabilities.argmax(axis=1)] == [code for code, _ in expected]
    assert list(probabilities.max(axis=1)) == pytest.approx([score for _, score in expected], abs=1e-3)
    assert sorted(library.labels) == CODES.split()


def test_a_dropped_row_keeps_its_language(project):
    english = "The committee will meet again next week to discuss the proposal and the budget for the coming year."
    german = "Der Ausschuss wird sich nächste Woche erneut treffen, um den Vorschlag zu besprechen."
    assert project.sift([english, german], {"language_id_score": {"lang": "en"}}) == [english]
    assert project.drops() == [(2, "language", "de")]
