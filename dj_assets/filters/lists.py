"""Takes the entries out of the files that filters name: lists of words, lists of sites, and evaluation sets.

`dj_assets.io.lists` reads the files. That module loads Polars and PyArrow, and every command loads the filters, so it
is imported only inside functions.
"""

from collections.abc import Iterable, Iterator
from typing import Any

from dj_assets.settings import RecipeError, unknown_name_message

ALL_LANGUAGES = "all"


def read_as_lines(name: str, content: bytes) -> str:
    """Return a list file, in any format, as a text with one entry to a line. Comments and blank lines are left in."""
    from dj_assets.io.lists import read_list

    text, values = read_list(name, content)
    return "\n".join([text, *strings_in(values)])


def read_words(files: Iterable[tuple[str, bytes]], language: str) -> list[str]:
    """Return the words and phrases in some list files, each given as its name and its content.

    Where the words are in a JSON object or in a table, the keys or the columns are taken for languages, and only the
    words under `language` are returned, unless that is `ALL_LANGUAGES`.
    """
    from dj_assets.io.lists import read_list

    words: list[str] = []
    languages: dict[str, None] = {}  # A set that keeps its order.
    for name, content in files:
        text, values = read_list(name, content)
        words += _entries_of(text)
        for value in values:
            if isinstance(value, dict):
                languages.update(dict.fromkeys(filter(None, value)))
                words += strings_in(value if language == ALL_LANGUAGES else value.get(language))
            else:
                words += strings_in(value)
    if languages and language != ALL_LANGUAGES and language not in languages:
        raise RecipeError(unknown_name_message("language in the list", language, languages), "lang")
    return words


def strings_in(value: Any, fields: tuple[str, ...] = ()) -> Iterator[str]:
    """Yield the strings in a value, at any depth. With `fields`, yield only those under a key of one of these names."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from strings_in(item, () if key in fields else fields)
    elif isinstance(value, list):
        for item in value:
            yield from strings_in(item, fields)
    elif isinstance(value, str) and not fields:
        yield value.encode(errors="replace").decode()  # JSON can hold half of a surrogate pair, and UTF-8 cannot.


def _entries_of(text: str) -> list[str]:
    """Return the lines of a text, without blank lines and `# comments`."""
    lines = [line.strip() for line in text.splitlines()]
    return [line for line in lines if line and not line.startswith("#")]
