"""Prompt lookup: guess that the text goes on as it did when its last tokens appeared before."""

from collections.abc import Iterable

# From the length of a match to how many tokens are worth guessing after it. The longest match is tried first.
GUESS_LENGTHS = {8: 15, 4: 7, 2: 3, 1: 1}


class Lookup:
    """A growing text, as tokens, with an index of what followed each short run of them."""

    def __init__(self, tokens: Iterable[int]) -> None:
        self.tokens: list[int] = []
        # For each run of tokens, the position of the latest token that followed it.
        self._followers: dict[tuple[int, ...], int] = {}
        for token in tokens:
            self.append(token)

    def append(self, token: int) -> None:
        for match_length in GUESS_LENGTHS:
            run = tuple(self.tokens[-match_length:])
            self._followers[run] = len(self.tokens)
        self.tokens.append(token)

    def guess(self) -> list[int]:
        """The tokens that may come next. Empty if the text's end is new."""
        for match_length, guess_length in GUESS_LENGTHS.items():
            run = tuple(self.tokens[-match_length:])
            start = self._followers.get(run)
            if start is not None:
                return self.tokens[start : start + guess_length]
        return []
