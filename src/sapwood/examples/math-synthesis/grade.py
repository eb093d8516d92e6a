"""Stage two: check problems.json, and try each valid problem on the solver. It never imports the generator."""

import json
import math
import re
import sys
from collections import Counter
from pathlib import Path

from llm import chat

COUNT = 30  # problems in one evaluation, of the 60 briefs in each split; more prove smaller gains
TRIES = 4
COPIES = 3  # how many problems may differ only in their largest number


def briefs(split):
    return [int(answer) for answer in Path(f"briefs/{split}.txt").read_text().split()[:COUNT]]


def fault(problem, answer, seen):
    """Why the problem is invalid, if it is. `seen` counts the patterns of the valid ones before it."""
    if not re.fullmatch(r"[1-9][0-9]{0,3}( [-+*] [1-9][0-9]{0,3}){1,9}", problem):
        return "not 2 to 10 numbers from 1 to 9999 joined by ' + ', ' - ' or ' * '"
    terms = problem.replace("- ", "+ -").split("+")
    if sum(math.prod(map(int, term.split("*"))) for term in terms) != answer:
        return "wrong answer"
    numbers = sorted(map(int, re.findall("[0-9]+", problem)))
    if answer in numbers:
        return "the answer can be guessed by copying a number"
    pattern = (*numbers[:-1], *sorted(re.findall("[-+*]", problem)))
    seen[pattern] += 1
    return "near-duplicate" if seen[pattern] > COPIES else None


def solves(problem, answer):
    # No seed is sent: a generator that knew it could rehearse these very tries.
    shown = ("8 + 3 =", "11", "15 - 4 + 2 =", "13")
    reply = chat("Reply with the number only.", *shown, f"{problem} =", temperature=0.7, max_tokens=6)
    return re.findall("-?[0-9]+", reply) == [str(answer)]


if __name__ == "__main__":
    items, outcomes, seen = {}, Counter(), Counter()
    for answer, problem in zip(briefs(sys.argv[1]), json.loads(Path("problems.json").read_text()), strict=True):
        invalid = fault(problem, answer, seen)
        passes = 0 if invalid else sum(solves(problem, answer) for _ in range(TRIES))
        items[answer] = (passes > 0) - passes / TRIES
        outcomes[f"invalid, {invalid}" if invalid else f"solved in {passes} of {TRIES} tries"] += 1
    feedback = "\n".join(f"{outcome}: {count}" for outcome, count in sorted(outcomes.items()))
    print(json.dumps({"gap": sum(items.values()) / len(items), "feedback": feedback, "items": items}))
