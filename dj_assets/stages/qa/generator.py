"""From a document to its requests, and from their replies to rows. Beside the model, a Python loop costs nothing."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

from dj_assets.engine.replies import ReplyCache
from dj_assets.filters.grounded import PLACEHOLDER
from dj_assets.stages.qa.config import QaConfig
from dj_assets.stages.qa.parsing import Pair, read_pairs
from dj_assets.stages.qa.passages import Tokens, passages
from dj_assets.stages.qa.prompt import Prompt
from dj_resources.models import Reply, Request

Row = dict[str, Any]
SHORTEST_HALVED = 64
"""In tokens. If a passage this short overflows the context, it is not the passage's doing."""


class Exchange(NamedTuple):
    passage: str
    request: Request
    reply: Reply | None


class QaGenerator:
    def __init__(self, qa: QaConfig, replies: ReplyCache, tokens: Tokens) -> None:
        self.qa, self.replies, self.tokens = qa, replies, tokens
        self.prompt = Prompt(qa, replies.model)

    def exchanges(self, text: str, limit: int | None = None) -> Iterator[Exchange]:
        """One for each passage, with the reply if there is one yet. One that overflowed gives way to its parts."""
        for passage in passages(text, limit or self.qa.passage_tokens, self.tokens):
            reply = self.replies.find(request := self.prompt.request(passage))
            if reply and reply.too_long and self.can_halve(passage):
                yield from self.exchanges(passage, self.tokens.count(passage) * 5 // 8)
            else:
                yield Exchange(passage, request, reply)

    def can_halve(self, passage: str) -> bool:
        return self.tokens.count(passage) >= SHORTEST_HALVED

    def judged(self, passage: str, reply: Reply, asked: set[str]) -> list[tuple[Pair | None, str | None]]:
        """Each pair with what is wrong with it, if anything; or no pair, and why. `asked` gains the good questions."""
        if reply.too_long:
            return [(None, "the request overflows the model's context")]
        if reply.refused:
            return [(None, "the server refused it")]
        found: list[tuple[Pair | None, str | None]] = []
        for pair in read_pairs(reply, short=not self.qa.prompt):
            gist = re.sub(r"[^\w+#]+", "", pair[0].casefold())
            if sum(fault is None for _, fault in found) == self.qa.pairs:
                break
            if any(re.search(PLACEHOLDER, part) for part in pair):
                found.append((pair, "a placeholder"))
            elif self.prompt.is_echoed(pair, passage):
                found.append((pair, "about the prompt's example"))
            elif not self.qa.prompt and not self.qa.system and _is_foreign(pair[0], passage):
                found.append((pair, "not in the passage's script"))
            else:
                found.append((pair, "a repeated question" if gist in asked else None))
                asked.add(gist)
        return found or [
            (None, "the reply was cut off before a whole pair" if reply.cut_off else "no pair in the reply")
        ]

    def rows(self, document: Row) -> Iterator[Row]:
        """Pairs, and rejects, which have a `_reason`."""
        shared = {"_document": document["_key"]} | document | {"_model": self.replies.model.name}
        asked, number = set[str](), -1
        for number, (passage, _, reply) in enumerate(self.exchanges(document["text"])):
            assert reply is not None
            row = shared | {"text": passage, "_passage": passage, "_prompt": self.prompt.version}
            for index, (pair, fault) in enumerate(self.judged(passage, reply, asked)):
                key = f"{document['_key']}-q{number}" + (f"-{index}" if pair else "")
                own = dict(zip(("query", "response"), pair or (None, None), strict=True))
                why = {"_reason": fault, "_reply": reply.text.encode(errors="replace").decode()} if fault else {}
                yield row | {"_key": key} | own | why
        if number < 0:
            yield shared | {"query": None, "response": None, "_reason": "no text to ask about", "_reply": ""}


def _scripts(text: str) -> Counter[str]:
    return Counter(unicodedata.name(char, "?").partition(" ")[0] for char in text[:1000] if char.isalpha())


def _is_foreign(question: str, passage: str) -> bool:
    """Whether the question has nothing of a script that makes up a fifth of the passage's letters."""
    if question.isascii() and passage.isascii():
        return False
    own, found = _scripts(question), _scripts(passage)
    return bool(own and found) and all(5 * found[script] < found.total() for script in own)
