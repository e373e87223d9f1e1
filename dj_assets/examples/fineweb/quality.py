"""A quality score that needs no model. It is a rough stand-in for a trained classifier."""

import re

SENTENCE_BREAK = re.compile(r"(?<=[.!?])\s+|\n")
PERSONAL_WORD = re.compile(r"\b(i|me|my|we|us|our|you|your)\b", re.IGNORECASE)


def explanatory_share(text: str, min_words: int = 10) -> float:
    """Return the share of the words that are in long, impersonal statements, as most of a textbook's are."""
    explanatory_words = 0
    for sentence in SENTENCE_BREAK.split(text):
        word_count = len(sentence.split())
        if word_count >= min_words and sentence.endswith(".") and not PERSONAL_WORD.search(sentence):
            explanatory_words += word_count
    return explanatory_words / max(len(text.split()), 1)
