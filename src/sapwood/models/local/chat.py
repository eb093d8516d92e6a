"""A conversation as a model's tokens. Running a model and training one both go through here."""

import re
import uuid
from typing import Any


class Chat:
    def __init__(self, tokenizer: Any) -> None:
        self.tokenizer = tokenizer
        special = [token.content for token in tokenizer.added_tokens_decoder.values() if token.special]
        self._special = re.compile("|".join(map(re.escape, special)))
        self._cut = uuid.uuid4().hex

    def quote(self, text: str) -> str:
        """A control token that a message merely quotes is cut in two, so that it stays text."""
        return self._special.sub(lambda found: found[0][:1] + self._cut + found[0][1:], text)

    def render(self, turns: list[dict[str, Any]], tools: list[Any] | None = None, *, prompt: bool = True) -> str:
        settings = {"tokenize": False, "add_generation_prompt": prompt, "enable_thinking": False}
        return str(self.tokenizer.apply_chat_template(turns, tools=tools or None, **settings))

    def tokens(self, text: str) -> list[tuple[int, int]]:
        """Each token, with where in the text it ends."""
        found, start = [], 0
        for piece in text.split(self._cut):
            read = self.tokenizer(piece, add_special_tokens=False, return_offsets_mapping=True, verbose=False)
            found += [(token, start + end) for token, (_, end) in zip(read.input_ids, read.offset_mapping, strict=True)]
            start += len(piece) + len(self._cut)
        return found
