"""Prompt lookup: guess that the text goes on as it did when its last tokens appeared before."""

from collections.abc import Iterable

# The longer the match, the more tokens are worth guessing.
GUESSES = {8: 15, 4: 7, 2: 3, 1: 1}


class Lookup:
    def __init__(self, tokens: Iterable[int]) -> None:
        self.tokens: list[int] = []
        # For each run of tokens, the position of the latest token that followed it.
        self._followers: dict[tuple[int, ...], int] = {}
        for token in tokens:
            self.append(token)

    def append(self, token: int) -> None:
        for size in GUESSES:
            self._followers[tuple(self.tokens[-size:])] = len(self.tokens)
        self.tokens.append(token)

    def guess(self) -> list[int]:
        for size, count in GUESSES.items():
            if (at := self._followers.get(tuple(self.tokens[-size:]))) is not None:
                return self.tokens[at : at + count]
        return []
