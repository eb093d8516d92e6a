"""Files of trajectories as labelled tokens."""

from collections.abc import Callable
from pathlib import Path

import torch

from sapwood.store.record import Json
from sapwood.text import count
from sapwood.training.finetune.data import read
from sapwood.training.finetune.masks import Masker


class Examples:
    """Files of trajectories as labelled tokens, with an account of whatever is left out."""

    def __init__(self, masker: Masker, limit: int, tell: Callable[[str], None]) -> None:
        self._masker, self._limit, self._tell = masker, limit, tell
        self.skipped = self.too_long = 0
        self.tools_as_text = False

    def of(self, paths: list[Path]) -> tuple[list[Json], list[Json]]:
        """Those to train on, and those of the validation split."""
        splits: tuple[list[Json], list[Json]] = [], []
        for place, trajectory in read(paths, self._skip):
            try:
                made = list(self._masker.examples(trajectory))
            except ValueError as error:
                self._skip(place, str(error))
                continue
            self.tools_as_text |= not self._masker.renders_tools and any(m.tool_calls for m in trajectory.messages)
            for tokens, labels, ends in made:
                fitting = [end for end in ends if end <= self._limit]
                if lost := len(ends) - len(fitting):
                    self.too_long += lost
                    self._tell(
                        f"{place}: {count(lost, 'weighted turn')} of {len(ends)} left out. "
                        f"It has {len(tokens):,} tokens, and the limit is {self._limit:,} (--max-length)."
                    )
                if fitting:
                    kept = torch.tensor([tokens, labels], dtype=torch.int32)[:, : fitting[-1]].numpy()
                    example = {"input_ids": kept[0], "labels": kept[1]}
                    splits[trajectory.meta.get("split") == "validation"].append(example)
        return splits

    def _skip(self, place: str, cause: str) -> None:
        self.skipped += 1
        self._tell(f"{place} is skipped: {cause}")
