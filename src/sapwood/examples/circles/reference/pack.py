"""Start from a jittered grid, descend with momentum while the pressure falls, and keep the best of several tries."""

import math
import os
import random
from itertools import combinations

from repair import print_packing

TRIES, STEPS, STEP_SIZE, MOMENTUM = 8, 700, 0.1, 0.9


def attempt(rng):
    grid = [((i % 5 + 0.5) / 5, (i // 5 + 0.5) / 5) for i in range(25)] + [(rng.random(), rng.random())]
    circles = [[rng.gauss(x, 0.04), rng.gauss(y, 0.04), 0.08] for x, y in grid]
    moves = [[0.0] * 3 for _ in circles]
    for step in range(STEPS):
        moves = [[MOMENTUM * x, MOMENTUM * y, MOMENTUM * r + 0.003 * 0.001 ** (step / STEPS)] for x, y, r in moves]
        for (a, move_a), (b, move_b) in combinations(zip(circles, moves, strict=True), 2):
            distance = math.hypot(a[0] - b[0], a[1] - b[1])
            if (push := STEP_SIZE * (a[2] + b[2] - distance)) > 0:
                dx, dy = push * (a[0] - b[0]) / distance, push * (a[1] - b[1]) / distance
                move_a[:] = move_a[0] + dx, move_a[1] + dy, move_a[2] - push
                move_b[:] = move_b[0] - dx, move_b[1] - dy, move_b[2] - push
        for circle, move in zip(circles, moves, strict=True):
            for axis in (0, 1):
                inward = max(circle[2] - circle[axis], 0) - max(circle[axis] + circle[2] - 1, 0)
                move[axis] += STEP_SIZE * inward
                move[2] -= STEP_SIZE * abs(inward)
            circle[:] = map(sum, zip(circle, move, strict=True))
    return circles


rng = random.Random(int(os.environ.get("SAPWOOD_SEED", 0)))
print_packing(max((attempt(rng) for _ in range(TRIES)), key=lambda circles: sum(circle[2] for circle in circles)))
