"""Grade a third of submission.csv. Arguments: the grader, the answers and the sample submission."""

from __future__ import annotations

import hashlib
import importlib
import json
import os
import sys
from types import ModuleType

SPLITS = ("dev", "test", "final")


def main(grader: str, *paths: str) -> None:
    import pandas

    tables = (pandas.read_csv(path, float_precision="round_trip") for path in (*paths, "submission.csv"))
    answers, sample, submission = tables
    key = sample.columns[0]
    if key not in answers:
        sys.exit(f"The answers have no {key} column, so they can't be split into dev, test and final.")
    # Checked against the sample, so that no message depends on held-out answers.
    if key not in submission or set(submission[key].astype(str)) != set(sample[key].astype(str)):
        sys.exit(f"submission.csv must have a {key} column with the same values as {paths[1]}.")
    ids = sorted(set(answers[key].astype(str)), key=lambda name: hashlib.sha256(name.encode()).digest())
    chosen = ids[SPLITS.index(os.environ["SAPWOOD_SPLIT"]) :: len(SPLITS)]
    if grader == "grade.py":
        # As part of a package, it can import its neighbours either way.
        package = sys.modules["competition"] = ModuleType("competition")
        package.__path__, sys.path[0], grader = [os.getcwd()], os.getcwd(), "competition.grade"
    parts = (table[table[key].astype(str).isin(chosen)].reset_index(drop=True) for table in (submission, answers))
    score = importlib.import_module(grader).grade(*parts)
    with open(os.environ["SAPWOOD_RESULT"], "w") as file:
        json.dump({"score": round(float(score), 5)}, file)


if __name__ == "__main__":
    main(*sys.argv[1:])
