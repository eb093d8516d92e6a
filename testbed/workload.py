"""The scripted model of the prompt and soak benchmarks: long texts, and every third attempt merges."""

import itertools
import random
import re

from testbed.project import Project
from testbed.server import Reply, Researcher, call

LESSON = "The loader silently drops rows wider than 4,096 bytes, so never widen a row."
# It fits a bundled skill, so that briefs are as long as they get.
GOAL = "Make the solver faster: profile it, and cut its run time."
FAILING_ATTEMPT = 2
_rng = random.Random(0)
_WORDS = ["".join(_rng.choices("etaoinshrdlucmfwyp", k=_rng.randint(2, 9))) for _ in range(3000)]
_WEIGHTS = list(itertools.accumulate(1 / rank for rank in range(1, len(_WORDS) + 1)))


def prose(rng, characters):
    """Made-up words with a natural language's frequencies, so that no two texts pass for repeats."""
    return " ".join(rng.choices(_WORDS, cum_weights=_WEIGHTS, k=characters))[:characters]


def project(parent):
    """Its evaluator is one line of shell, so that what is measured is the harness."""
    body = "".join(f"# {prose(_rng, 70)}\n" for _ in range(14))
    scoring = "sed -n 's/^VALUE = /score: /p' solution.py"
    return Project(parent, {"solution.py": f"VALUE = 0\n{body}"}, evaluate={"dev": scoring, "test": scoring}, goal=GOAL)


def _value_of(attempt):
    if attempt == FAILING_ATTEMPT:
        return "oops"
    return attempt if attempt % 3 == 0 else -attempt


class Wordy(Researcher):
    """One early attempt fails and teaches `LESSON`. The coordinator never repeats it."""

    def __init__(self):
        super().__init__()
        self.rng = random.Random(1)
        self.order = {}

    def thoughts(self, request):
        thoughts = super().thoughts(request)
        for idea in thoughts["hypotheses"]:
            idea["hypothesis"] = f"{idea['hypothesis']} {prose(self.rng, 500)}"[:500]
            idea |= {"implementation": prose(self.rng, 200), "prior": round(self.rng.uniform(0.2, 0.8), 2)}
        for each in thoughts["insights"]:
            each["insight"] = prose(self.rng, 300)
        return thoughts

    def executor(self, request):
        number = self.order.setdefault(request.idea, len(self.order) + 1)
        if request.turn == 0:
            return call("read", path="solution.py")
        if request.turn == 1:
            old = re.findall(r"VALUE = -?\d+", request.raw)[-1]
            return call("edit", path="solution.py", old=old, new=f"VALUE = {_value_of(number)}")
        if request.turn == 2:
            return call("evaluate")
        if number == FAILING_ATTEMPT:
            insight = f"{prose(self.rng, 300 - len(LESSON))} {LESSON}"
        else:
            insight = prose(self.rng, 300)
        return Reply(f"Summary: {prose(self.rng, 1200)}\nInsight: {insight}")
