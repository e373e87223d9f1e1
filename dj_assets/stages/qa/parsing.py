"""Reads the questions and answers in a model's reply.

A reply may hold JSON objects, or text with *labels* such as `Question:`, `**A2:**` and `### Answer`. Either may come
with code fences and chatter around it.
"""

import json
import re
from collections.abc import Iterator
from itertools import zip_longest
from typing import Any, NamedTuple

from dj_resources.models import Reply

QUESTION_KEYS = ("question", "query", "q", "问题")
"""The names that a question may have in a JSON object. The last is Chinese, as it is in `ANSWER_KEYS`."""
ANSWER_KEYS = ("answer", "response", "a", "答案")

LABEL = re.compile(
    r"(?:"
    # Any label can start a line, after Markdown's marks and the number of a list item.
    r"^[ \t>#*_-]*(?:\d+[.)、][ *_]*)?(?:(?P<question>Question|Q|Human|问题|问)|Answer|A|Assistant|答案|回答|答)"
    # An answer's label can also follow a question mark, or even a full stop if the label is a whole word.
    # `(?-i:...)` turns case back on, so that the word "a" is no label.
    r"|(?<=[?？])[ *_]*(?:(?-i:A)|Assistant|回答|答)"
    r"|(?<=[?？.。])[ *_]*(?:(?-i:Answer)|答案)"
    r")"
    r"[ ]*(?P<number>\d*)[*_]*"
    # A label ends with a colon. One that is a whole word (the look-behind) may end the line instead, as a heading does.
    r"(?:[:：](?:\*\*|__)?|(?<=\w\w[\w* ][\w*])[ ]*$)",
    re.MULTILINE | re.IGNORECASE,
)
TRAILING_CHATTER = re.compile(
    r"(?:\n\s*(?:"
    # A line that separates pairs, such as "**Pair 2**", "2." or "---".
    r"[#*_ -]*(?:pair ?\d+|\d[.)]|---)[#*_ :-]*"
    # A paragraph that introduces the next pair, or signs off.
    r"|(?<=\n\n)(?:[^\n]*:|(?:let me know|i hope|feel free|would you)\b[^\n]*)"
    r"))\Z",
    re.IGNORECASE,
)
TRAILING_COMMA = re.compile(r'(?<=["\d]),(?=\s*\}\s*(?:[,\]]|$))')
"""A comma after the last member of a JSON object."""

# It allows line breaks inside strings, and leaves an answer that is a number as the model wrote it.
_JSON_DECODER = json.JSONDecoder(strict=False, parse_int=str, parse_float=str)


class Pair(NamedTuple):
    question: str
    answer: str


def parse_pairs(reply: Reply, short_answers: bool = True) -> list[Pair]:
    """Return the pairs in a reply, except any whose answer may have been cut off at the limit of tokens.

    With `short_answers`, a labelled answer is taken to end with its first paragraph.
    """
    pairs = []
    for question, answer in _find_pairs(reply.text_without_thinking, reply.cut_off, short_answers):
        pair = Pair(_clean(question), _clean(answer))
        if pair.question and pair.answer:
            pairs.append(pair)
    return pairs


def _clean(text: str) -> str:
    """Strip the text, and replace any lone surrogate, which JSON can carry and UTF-8 cannot."""
    return text.strip().encode(errors="replace").decode()


def _find_pairs(text: str, cut_off: bool, short_answers: bool) -> list[Pair]:
    labelled_pairs = list(_labelled_pairs(text, cut_off, short_answers))
    text_before_json = text.partition("{")[0]
    if labelled_pairs and LABEL.search(text_before_json):  # Any JSON is then a part of an answer.
        return labelled_pairs
    json_pairs = list(_json_pairs(text)) or list(_json_pairs(TRAILING_COMMA.sub("", text)))
    return json_pairs or labelled_pairs


def _json_pairs(text: str) -> Iterator[Pair]:
    """Try each `{` as the start of a pair, so that fences, chatter and a broken end lose no pair that is complete."""
    start = text.find("{")
    while start >= 0:
        pair, end = _decode_pair(text, start)
        if pair is None:
            start = text.find("{", start + 1)  # The pairs may be inside this object.
        else:
            yield pair
            start = text.find("{", end)


def _decode_pair(text: str, start: int) -> tuple[Pair | None, int]:
    """Return the pair that the JSON object at `start` holds, if any, and where the decoding ended."""
    try:
        decoded, end = _JSON_DECODER.raw_decode(text, start)
    except (ValueError, RecursionError):
        return None, start
    members = {key.strip().lower(): value for key, value in decoded.items()}
    question = _first_text(members, QUESTION_KEYS)
    answer = _first_text(members, ANSWER_KEYS)
    if question is None or answer is None:
        return None, end
    return Pair(question, answer), end


def _first_text(members: dict[str, Any], keys: tuple[str, ...]) -> str | None:
    """Return the value of the first of these keys that can be read as text."""
    for key in keys:
        value = members.get(key)
        if isinstance(value, str | bool):
            return str(value)
        if isinstance(value, list) and all(isinstance(item, str) for item in value):
            return ", ".join(value)
    return None


def _labelled_pairs(text: str, cut_off: bool, short_answers: bool) -> Iterator[Pair]:
    """Match each answer with the question that has its number, or else with the only unanswered question."""
    labels = list(LABEL.finditer(text))
    unanswered: dict[str, str] = {}  # The questions by their number, which is "" for a label without one.
    for label, next_label in zip_longest(labels, labels[1:]):
        end = next_label.start() if next_label else len(text)
        content = text[label.end() : end].strip()
        number = label["number"]
        if label["question"]:
            unanswered[number] = content
            continue

        if number and number in unanswered:
            question = unanswered.pop(number)
        else:
            # Of two answers in a row, it is not known which belongs to the question.
            another_answer_follows = next_label is not None and not next_label["question"]
            questions = list(unanswered.values())
            unanswered.clear()
            if len(questions) != 1 or another_answer_follows:
                continue
            [question] = questions

        is_complete = next_label is not None or not cut_off
        if is_complete:
            is_chat_turn = "assistant" in label[0].lower()
            yield Pair(question, _trim_answer(content, one_paragraph=short_answers and not is_chat_turn))


def _trim_answer(answer: str, one_paragraph: bool) -> str:
    """Remove what the model wrote between the end of an answer and the next label."""
    if answer.count("```") % 2 == 1:  # The last one closes a fence around the whole reply.
        answer = answer.rpartition("```")[0].rstrip()
    first_paragraph = answer.partition("\n\n")[0].rstrip()
    introduces_more = first_paragraph.endswith((":", "："))
    if one_paragraph and not introduces_more:
        answer = first_paragraph
    return TRAILING_CHATTER.sub("", answer)
