"""Grade a third of submission.csv. Arguments: the grader, the answers and the sample submission."""

from __future__ import annotations

import hashlib
import importlib
import json
import os
import sys
from types import ModuleType
from typing import Any

SPLITS = ("dev", "test", "final")
SCORE_DECIMALS = 5


def read_table(path: str) -> Any:
    import pandas

    return pandas.read_csv(path, float_precision="round_trip")


def ids_in(table: Any, key: str) -> set[str]:
    return set(table[key].astype(str))


def ids_of_split(ids: set[str], split: str) -> list[str]:
    """Every third id, in an order that depends on nothing but the ids."""
    shuffled = sorted(ids, key=lambda name: hashlib.sha256(name.encode()).digest())
    return shuffled[SPLITS.index(split) :: len(SPLITS)]


def rows_with(table: Any, key: str, ids: list[str]) -> Any:
    return table[table[key].astype(str).isin(ids)].reset_index(drop=True)


def import_grader(grader: str) -> ModuleType:
    """`grader` is grade.py, or the name of an installed module."""
    if grader != "grade.py":
        return importlib.import_module(grader)
    # As part of a package, it can import its neighbours either way.
    package = ModuleType("competition")
    package.__path__ = [os.getcwd()]
    sys.modules["competition"] = package
    sys.path[0] = os.getcwd()
    return importlib.import_module("competition.grade")


def main(grader: str, answers_path: str, sample_path: str) -> None:
    answers = read_table(answers_path)
    sample = read_table(sample_path)
    submission = read_table("submission.csv")
    key = sample.columns[0]
    if key not in answers:
        sys.exit(f"The answers have no {key} column, so they can't be split into dev, test and final.")
    # Checked against the sample, so that no message depends on held-out answers.
    if key not in submission or ids_in(submission, key) != ids_in(sample, key):
        sys.exit(f"submission.csv must have a {key} column with the same values as {sample_path}.")
    ids = ids_of_split(ids_in(answers, key), os.environ["SAPWOOD_SPLIT"])
    score = import_grader(grader).grade(rows_with(submission, key, ids), rows_with(answers, key, ids))
    with open(os.environ["SAPWOOD_RESULT"], "w") as file:
        json.dump({"score": round(float(score), SCORE_DECIMALS)}, file)


if __name__ == "__main__":
    main(*sys.argv[1:])
