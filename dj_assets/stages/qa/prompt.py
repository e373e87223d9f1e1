"""What the model is asked. Any change to these words asks every passage again, at the users' cost."""

import json
import re
from typing import Any

from dj_assets.stages.qa.config import QaConfig
from dj_assets.store.hashing import hash_json
from dj_resources.models import LanguageModel, Message, Request, Sampling

TOKENS_PER_PAIR = 96
TASK = (
    "Write {} about this passage, in its language, each with a short answer in the passage's words."
    " A question has to make sense without the passage."
)
AS_JSON = ' Reply in JSON: {"pairs": [{"question": ..., "answer": ...}]}'
EXAMPLE = "The Tarn footbridge opened in 1932. It is made of granite, and it joins the market to the harbour."
EXAMPLE_PAIRS = (
    ("When did the Tarn footbridge open?", "It opened in 1932."),
    ("What is the Tarn footbridge made of?", "It is made of granite."),
    ("What does the Tarn footbridge join?", "It joins the market to the harbour."),
)


def _object(**properties: Any) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


SCHEMA = _object(pairs={"type": "array", "items": _object(question={"type": "string"}, answer={"type": "string"})})


class Prompt:
    def __init__(self, qa: QaConfig, model: LanguageModel) -> None:
        self._qa = qa
        self._is_json = qa.format == "json" if qa.format else model.takes_schemas and not qa.prompt
        self._sampling = Sampling(qa.max_tokens or TOKENS_PER_PAIR * qa.pairs, qa.temperature, qa.seed, qa.parameters)
        self.version = hash_json(self.request("{text}").messages)[:8]

    def request(self, passage: str) -> Request:
        qa = self._qa
        if qa.prompt:
            # In one pass, so that a placeholder in the passage stays as it is.
            values = {"{text}": passage, "{pairs}": str(qa.pairs)}
            messages = [Message("user", re.sub(r"\{(text|pairs)\}", lambda match: values[match[0]], qa.prompt))]
        else:  # Shown one example, a small model keeps to the format, and answers in the passage's words.
            shown = EXAMPLE_PAIRS[: qa.pairs]
            labelled = "\n".join(f"Question: {question}\nAnswer: {answer}" for question, answer in shown)
            as_json = json.dumps({"pairs": [{"question": question, "answer": answer} for question, answer in shown]})
            reply = Message("assistant", as_json if self._is_json else labelled)
            messages = [self._task(EXAMPLE, len(shown)), reply, self._task(passage, qa.pairs)]
        opening = "" if qa.prompt else '{"pairs": [{"question": "' if self._is_json else "Question:"
        system = [Message("system", qa.system)] if qa.system else []
        return Request((*system, *messages), self._sampling, opening, SCHEMA if self._is_json else None)

    def _task(self, passage: str, pairs: int) -> Message:
        wanted = "1 question" if pairs == 1 else f"{pairs} different questions"
        return Message("user", f"{TASK.format(wanted)}{AS_JSON * self._is_json}\n\n{passage}")

    def is_echoed(self, pair: tuple[str, str], passage: str) -> bool:
        """A small model sometimes asks about the example, and not about the passage."""
        words = () if self._qa.prompt else ("Tarn", "footbridge")
        return any(word in " ".join(pair) and word not in passage for word in words)
