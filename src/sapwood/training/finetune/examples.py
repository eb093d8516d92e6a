"""Files of trajectories as labelled tokens, with an account of whatever is left out."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import torch

from sapwood.store.documents import Json
from sapwood.text import count
from sapwood.training.finetune.data import read_lines
from sapwood.training.finetune.masks import Labelled, Masker


class Splits(NamedTuple):
    train: list[Json]
    validation: list[Json]


class Examples:
    """Makes examples of at most `limit` tokens, and counts the lines and turns that it can't use."""

    def __init__(self, masker: Masker, limit: int, tell: Callable[[str], None]) -> None:
        self._masker = masker
        self._limit = limit
        self._tell = tell
        self.skipped = 0
        self.too_long = 0
        self.tools_as_text = False

    def of(self, paths: list[Path]) -> Splits:
        splits = Splits(train=[], validation=[])
        for place, trajectory in read_lines(paths, self._skip):
            try:
                examples = list(self._masker.examples(trajectory))
            except ValueError as error:
                self._skip(place, str(error))
                continue
            calls_tools = any(message.tool_calls for message in trajectory.messages)
            if calls_tools and not self._masker.renders_tools:
                self.tools_as_text = True
            split = splits.validation if trajectory.meta.get("split") == "validation" else splits.train
            for example in examples:
                if kept := self._cut_to_limit(example, place):
                    split.append(kept)
        return splits

    def _cut_to_limit(self, example: Labelled, place: str) -> Json | None:
        """The example up to the last weighted reply that fits whole, or None if none does."""
        fitting_ends = [end for end in example.reply_ends if end <= self._limit]
        lost = len(example.reply_ends) - len(fitting_ends)
        if lost:
            self.too_long += lost
            self._tell(
                f"{place}: {count(lost, 'weighted turn')} of {len(example.reply_ends)} left out. "
                f"It has {len(example.tokens):,} tokens, and the limit is {self._limit:,} (--max-length)."
            )
        if not fitting_ends:
            return None
        rows = torch.tensor([example.tokens, example.labels], dtype=torch.int32)
        kept = rows[:, : fitting_ends[-1]].numpy()
        return {"input_ids": kept[0], "labels": kept[1]}

    def _skip(self, place: str, cause: str) -> None:
        self.skipped += 1
        self._tell(f"{place} is skipped: {cause}")
