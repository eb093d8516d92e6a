"""Make a nearly valid packing valid."""

import math
from itertools import combinations

MARGIN = 1e-12  # the grader allows no overlap, not even one of rounding


def print_packing(circles):
    centres = [tuple(min(max(value, 1e-6), 1 - 1e-6) for value in circle[:2]) for circle in circles]
    radii = [min(max(circle[2], 1e-6), x, y, 1 - x, 1 - y) for circle, (x, y) in zip(circles, centres, strict=True)]
    for i, j in combinations(range(len(radii)), 2):
        scale = min(1, math.dist(centres[i], centres[j]) / (radii[i] + radii[j]))
        radii[i], radii[j] = scale * radii[i], scale * radii[j]
    for (x, y), radius in zip(centres, radii, strict=True):
        print(x, y, radius - MARGIN)
