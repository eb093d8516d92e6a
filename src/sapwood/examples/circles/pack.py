"""Grow circles from random places while overlaps push them apart, and print the packing."""

import math
import os
import random
from itertools import combinations

from repair import print_packing

STEPS = 300
STEP_SIZE = 0.1
PRESSURE = 0.02  # how hard each circle tries to grow
EASING = 0.1  # the share of that pressure that is left at the last step

rng = random.Random(int(os.environ.get("SAPWOOD_SEED", 0)))
circles = [[rng.random(), rng.random(), 0.0] for _ in range(26)]
for step in range(STEPS):
    for a, b in combinations(circles, 2):
        dx, dy = a[0] - b[0], a[1] - b[1]
        distance = math.hypot(dx, dy) or 1e-9
        if (push := STEP_SIZE * (a[2] + b[2] - distance)) > 0:
            a[:] = a[0] + push * dx / distance, a[1] + push * dy / distance, a[2] - push
            b[:] = b[0] - push * dx / distance, b[1] - push * dy / distance, b[2] - push
    for circle in circles:
        circle[2] += STEP_SIZE * PRESSURE * EASING ** (step / STEPS)
        for axis in (0, 1):
            inward = max(circle[2] - circle[axis], 0) - max(circle[axis] + circle[2] - 1, 0)
            circle[axis] += STEP_SIZE * inward
            circle[2] -= STEP_SIZE * abs(inward)
print_packing(circles)
