"""Ask only what has one answer. A weak solver gets every clue, and a strong one the fewest that will do."""

from itertools import combinations

from grade import TRIES, fitting, passes

PROBES = 4


def fewest_clues(catalogue, answer):
    options = (clues for count in (1, 2, 3, 4) for clues in combinations(catalogue[answer], count))
    return next(clues for clues in options if fitting(catalogue, clues) == [answer])


def generate(catalogue, answers, rng):
    passed = sum(passes(catalogue, catalogue[name], name) for name in rng.sample(list(catalogue), PROBES))
    strong = passed > 0.75 * PROBES * TRIES
    return [fewest_clues(catalogue, answer) if strong else catalogue[answer] for answer in answers]
