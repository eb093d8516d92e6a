"""Stage two: check questions.json, and try each valid question on the solver. It never imports the generator."""

import json
import random
import re
import sys
from collections import Counter
from pathlib import Path

from llm import chat

COUNT = 20  # questions in one evaluation, of the 60 devices in each split; more prove smaller gains
TRIES = 4
RESULTS = 10  # the solver always reads this many entries, so no question can narrow a guess to two or three


def load(split):
    """The catalogue, and the names that the questions must ask for."""
    rows = map(str.split, Path(f"catalogues/{split}.txt").read_text().splitlines())
    catalogue = {name: traits for name, *traits in rows}
    return catalogue, list(catalogue)[:COUNT]


def fitting(catalogue, clues):
    return [name for name, traits in catalogue.items() if set(clues) <= set(traits)]


def fault(catalogue, clues, answer):
    """Why the question is invalid, if it is. A duplicate always is, since each question has another answer."""
    found = fitting(catalogue, clues)
    if answer not in found:
        return "a clue is not a trait of the answer"
    return "ambiguous, since the clues fit several devices" if len(found) > 1 else None


def passes(catalogue, clues, answer):
    """The solver searches by shared words, and a model reads the results. The generator can foresee neither draw."""
    names = sorted(catalogue, key=lambda name: (-len(set(clues) & set(catalogue[name])), random.random()))
    results = [f"The {' '.join(catalogue[name])} is called {name}." for name in random.sample(names[:RESULTS], RESULTS)]
    *adjectives, kind = catalogue[answer]
    wanted = [word for word in adjectives if word in clues] + [kind if kind in clues else "device"]
    prompt = "\n".join([*results, "", f"What is the {' '.join(wanted)} called?"])
    replies = [chat("Answer from the text.", prompt, temperature=0.7, max_tokens=20) for _ in range(TRIES)]
    return sum(catalogue.keys() & re.findall(r"\w+", reply) == {answer} for reply in replies)


if __name__ == "__main__":
    catalogue, answers = load(sys.argv[1])
    items, outcomes = {}, Counter()
    for answer, clues in zip(answers, json.loads(Path("questions.json").read_text()), strict=True):
        invalid = fault(catalogue, clues, answer)
        passed = 0 if invalid else passes(catalogue, clues, answer)
        items[answer] = (passed > 0) - passed / TRIES
        outcomes[f"invalid, {invalid}" if invalid else f"solved in {passed} of {TRIES} tries"] += 1
    feedback = "\n".join(f"{outcome}: {count}" for outcome, count in sorted(outcomes.items()))
    print(json.dumps({"gap": sum(items.values()) / len(items), "feedback": feedback, "items": items}))
