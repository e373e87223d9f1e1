"""Builds the request that asks a model about one passage.

Replies are stored by their request, so any change to these words has users pay for every passage again.
"""

import json
import re
from typing import Any

from dj_assets.stages.qa.config import QaConfig
from dj_assets.stages.qa.parsing import Pair
from dj_assets.store.hashing import hash_json
from dj_resources.models import LanguageModel, Message, Request, Sampling

DEFAULT_TOKENS_PER_PAIR = 96
INSTRUCTION = (
    "Write {questions} about this passage, in its language, each with a short answer in the passage's words."
    " A question has to make sense without the passage."
)
JSON_INSTRUCTION = ' Reply in JSON: {"pairs": [{"question": ..., "answer": ...}]}'

EXAMPLE_PASSAGE = "The Tarn footbridge opened in 1932. It is made of granite, and it joins the market to the harbour."
EXAMPLE_PAIRS = (
    Pair("When did the Tarn footbridge open?", "It opened in 1932."),
    Pair("What is the Tarn footbridge made of?", "It is made of granite."),
    Pair("What does the Tarn footbridge join?", "It joins the market to the harbour."),
)
EXAMPLE_KEYWORDS = ("Tarn", "footbridge")
"""Words that give away a question or an answer as being about `EXAMPLE_PASSAGE`."""


def _object_schema(**properties: Any) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


PAIR_JSON_SCHEMA = _object_schema(question={"type": "string"}, answer={"type": "string"})
REPLY_JSON_SCHEMA = _object_schema(pairs={"type": "array", "items": PAIR_JSON_SCHEMA})


class Prompt:
    """The recipe's own prompt, or else the built-in one."""

    def __init__(self, config: QaConfig, model: LanguageModel) -> None:
        self._config = config
        if config.format:
            self._asks_for_json = config.format == "json"
        else:
            self._asks_for_json = model.takes_schemas and not config.prompt
        max_tokens = config.max_tokens or DEFAULT_TOKENS_PER_PAIR * config.pairs
        self._sampling = Sampling(max_tokens, config.temperature, config.seed, config.parameters)
        self.version = hash_json(self.request("{text}").messages)[:8]
        """A short hash of the prompt's words, which each generated row has in `_prompt`."""

    def request(self, passage: str) -> Request:
        messages = []
        if self._config.system:
            messages.append(Message("system", self._config.system))
        if self._config.prompt:
            messages.append(self._custom_message(self._config.prompt, passage))
            reply_opening = ""
        else:
            messages += self._built_in_messages(passage)
            reply_opening = '{"pairs": [{"question": "' if self._asks_for_json else "Question:"
        schema = REPLY_JSON_SCHEMA if self._asks_for_json else None
        return Request(tuple(messages), self._sampling, reply_opening, schema)

    def _custom_message(self, template: str, passage: str) -> Message:
        values = {"{text}": passage, "{pairs}": str(self._config.pairs)}
        # Both are replaced in one pass, so that a placeholder inside the passage stays as it is.
        return Message("user", re.sub(r"\{(text|pairs)\}", lambda match: values[match[0]], template))

    def _built_in_messages(self, passage: str) -> list[Message]:
        """Start with an example, which makes a small model follow the format and use the passage's words."""
        example_pairs = EXAMPLE_PAIRS[: self._config.pairs]
        if self._asks_for_json:
            example_reply = json.dumps({"pairs": [pair._asdict() for pair in example_pairs]})
        else:
            example_reply = "\n".join(f"Question: {pair.question}\nAnswer: {pair.answer}" for pair in example_pairs)
        return [
            self._instruction_message(EXAMPLE_PASSAGE, len(example_pairs)),
            Message("assistant", example_reply),
            self._instruction_message(passage, self._config.pairs),
        ]

    def _instruction_message(self, passage: str, pair_count: int) -> Message:
        questions = "1 question" if pair_count == 1 else f"{pair_count} different questions"
        instruction = INSTRUCTION.format(questions=questions)
        if self._asks_for_json:
            instruction += JSON_INSTRUCTION
        return Message("user", f"{instruction}\n\n{passage}")

    def is_about_example(self, pair: Pair, passage: str) -> bool:
        """Return whether the model wrote about the built-in example instead of the passage, as small ones may."""
        if self._config.prompt:
            return False
        pair_text = f"{pair.question} {pair.answer}"
        return any(keyword in pair_text and keyword not in passage for keyword in EXAMPLE_KEYWORDS)
