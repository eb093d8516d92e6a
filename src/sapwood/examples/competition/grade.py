"""Check all of submission.csv, then score the rows of one split. It never runs the solution."""

import csv
import json
import os
import sys
from pathlib import Path
from statistics import fmean

_, *answers = csv.reader(Path("private/answers.csv").read_text().splitlines())
rows = list(csv.reader(Path("submission.csv").read_text().strip().splitlines()))
if rows[:1] != [["id", "minutes"]] or any(len(row) != 2 for row in rows):
    sys.exit("The submission must have two columns, under the header id,minutes.")
if sorted(key for key, _ in rows[1:]) != sorted(key for key, _, _ in answers):
    sys.exit("The submission must have exactly one row for each id of data/test.csv.")
try:
    predictions = {key: float(minutes) for key, minutes in rows[1:]}
except ValueError as error:
    sys.exit(f"Every prediction must be a number: {error}.")
if not all(0 <= minutes <= 1440 for minutes in predictions.values()):  # NaN fails this too
    sys.exit("Every prediction must be from 0 to 1440 minutes.")

items = {key: abs(predictions[key] - float(minutes)) for key, minutes, split in answers if split == sys.argv[1]}
print(f"mae: {fmean(items.values())}")
# A row's error gives its answer away, so the items stay out of the log that agents read.
if result := os.environ.get("SAPWOOD_RESULT"):
    Path(result).write_text(json.dumps({"mae": fmean(items.values()), "items": items}))
