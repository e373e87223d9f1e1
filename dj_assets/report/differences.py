"""How a duplicate differs from its survivor. Their first lines usually look the same."""

import re
from difflib import SequenceMatcher

from dj_assets.report.examples import CHARS_HELD, Example

WORD = re.compile(r"(?:[\u0e00-\u0eff\u3040-\u9fff]|\w+|\S)\s*")
"""With the space after it. In scripts without spaces, a character."""
MOST_WORDS = 2000
CONTEXT_WORDS = 8
CHANGE_CHARS, SHOWN_CHARS = 300, 1200
GAP = ("gap", " … ")


def differences(survivor: Example, copy: Example) -> list[tuple[str, str]]:
    """Runs of text, each `same`, `removed`, `added` or a `gap`; or one `note`, if no words were found to differ."""
    words = [WORD.findall(example.texts["text"]) for example in (survivor, copy)]
    old, new = (each[:MOST_WORDS] for each in words)
    changes = SequenceMatcher(None, list(map(str.rstrip, old)), list(map(str.rstrip, new))).get_opcodes()
    lengths = survivor.lengths["text"], copy.lengths["text"]
    is_cut = any(len(each) > MOST_WORDS for each in words) or max(lengths) > CHARS_HELD
    if is_cut and len(changes) > 1 and changes[-1][0] != "equal":
        changes.pop()  # It may be no more than where each was cut.
    if all(kind == "equal" for kind, *_ in changes):
        if survivor.texts["text"] == copy.texts["text"] and max(lengths) <= CHARS_HELD:
            return [("note", "The same text.")]
        long = f"Its start has the same words. It has {lengths[1]:,} characters, and the survivor {lengths[0]:,}."
        return [("note", long if is_cut else "The same, apart from whitespace.")]
    runs: list[tuple[str, str]] = []
    for kind, start, end, new_start, new_end in changes:
        if sum(len(text) for _, text in runs) > SHOWN_CHARS:
            return [*runs, GAP]
        if kind != "equal":
            for side, text in (("removed", "".join(old[start:end])), ("added", "".join(new[new_start:new_end]))):
                runs += [(side, text[:CHANGE_CHARS])] * bool(text) + [GAP] * (len(text) > CHANGE_CHARS)
        elif end - start > 3 * CONTEXT_WORDS:
            before, after = new[new_start : new_start + CONTEXT_WORDS], new[new_end - CONTEXT_WORDS : new_end]
            runs += [("same", "".join(before)[:CHANGE_CHARS]), GAP, ("same", "".join(after)[-CHANGE_CHARS:])]
        else:
            runs.append(("same", "".join(new[new_start:new_end])[:CHANGE_CHARS]))
    return runs
