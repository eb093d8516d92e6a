"""Stage two: score replies.json by word overlap with the answers. It never imports the agent."""

import json
import re
import sys
from collections import Counter
from pathlib import Path

COUNT = 30  # questions in one evaluation, of the 56 in each set; more prove smaller gains


def first_lines(path):
    return Path(path).read_text().splitlines()[:COUNT]


def f1(reply, answer):
    """Every needless word costs, so neither a whole passage nor a list of guesses scores well."""
    said, wanted = (Counter(re.findall(r"\b(?!(?:a|an|the)\b)\w+", text.lower())) for text in (reply, answer))
    return 2 * (said & wanted).total() / (said.total() + wanted.total())


if __name__ == "__main__":
    questions, answers = (first_lines(f"{folder}/{sys.argv[1]}.txt") for folder in ("questions", "answers"))
    replies = dict(zip(questions, json.loads(Path("replies.json").read_text()), strict=True))
    items = {question: f1(replies[question], answer) for question, answer in zip(questions, answers, strict=True)}
    worst = [
        f"{question} {replies[question]!r} scored {items[question]:.2f}" for question in sorted(items, key=items.get)
    ]
    print(json.dumps({"f1": sum(items.values()) / len(items), "feedback": "\n".join(worst[:3]), "items": items}))
