"""A conversation as a model's tokens. Running a model and training one both go through here."""

import re
import uuid
from typing import Any


class Chat:
    """To encode a conversation, `quote` each message, `render` them all, and take the `tokens` of that."""

    def __init__(self, tokenizer: Any) -> None:
        self.tokenizer = tokenizer
        control_tokens = [token.content for token in tokenizer.added_tokens_decoder.values() if token.special]
        self._control_token = re.compile("|".join(re.escape(token) for token in control_tokens))
        # Marks a place that no token may span. No real text holds it.
        self._separator = uuid.uuid4().hex

    def quote(self, text: str) -> str:
        """A control token that a message merely quotes is cut in two, so that it stays text."""
        return self._control_token.sub(self._cut_in_two, text)

    def render(self, turns: list[dict[str, Any]], tools: list[Any] | None = None, *, prompt: bool = True) -> str:
        """The turns in the model's chat template. With `prompt`, the text ends by opening the model's reply."""
        text = self.tokenizer.apply_chat_template(
            turns, tools=tools or None, tokenize=False, add_generation_prompt=prompt, enable_thinking=False
        )
        return str(text)

    def tokens(self, text: str) -> list[tuple[int, int]]:
        """Each token, with where in the text it ends."""
        tokens = []
        piece_start = 0
        for piece in text.split(self._separator):
            encoded = self.tokenizer(piece, add_special_tokens=False, return_offsets_mapping=True, verbose=False)
            for token, (_, end) in zip(encoded.input_ids, encoded.offset_mapping, strict=True):
                tokens.append((token, piece_start + end))
            piece_start += len(piece) + len(self._separator)
        return tokens

    def _cut_in_two(self, found: re.Match[str]) -> str:
        token = found[0]
        return token[:1] + self._separator + token[1:]
