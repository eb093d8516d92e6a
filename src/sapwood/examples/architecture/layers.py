"""The kinds of layer. Each returns its output, the work that it did, and a function for the way back.

That function takes the output's gradient and the learning rate, trains the layer, and returns its inputs' gradients.
"""

import math
import random
from itertools import accumulate, pairwise
from operator import mul


def embed(weights, history, width, *places):
    key = tuple(history[place] for place in places)
    row = weights[key] = weights.get(key) or [random.gauss(0, 0.1) for _ in range(width)]

    def back(slopes, rate):
        weights[key] = [weight - rate * slope for weight, slope in zip(row, slopes, strict=True)]
        return []

    return row, len(row) + len(places), back


def linear(weights, history, width, x):
    rows = weights["rows"] = weights.get("rows") or [[random.gauss(0, len(x) ** -0.5) for _ in x] for _ in range(width)]

    def back(slopes, rate):
        moves = [rate * slope / math.sqrt(len(x)) for slope in slopes]
        weights["rows"] = [[w - move * v for w, v in zip(rows[i], x, strict=True)] for i, move in enumerate(moves)]
        return [[sum(map(mul, column, slopes)) for column in zip(*rows, strict=True)]]

    return [sum(map(mul, row, x)) for row in rows], len(rows) * len(x), back


def tanh(weights, history, x):
    y = list(map(math.tanh, x))
    return y, len(y), lambda slopes, rate: [[slope * (1 - v * v) for slope, v in zip(slopes, y, strict=True)]]


def add(weights, history, *xs):
    return list(map(sum, zip(*xs, strict=True))), sum(map(len, xs)), lambda slopes, rate: [slopes] * len(xs)


def multiply(weights, history, a, b):
    y = [u * v for u, v in zip(a, b, strict=True)]
    return y, len(y), lambda slopes, rate: [list(map(mul, slopes, other)) for other in (b, a)]


def concat(weights, history, *xs):
    y, ends = [v for x in xs for v in x], [0, *accumulate(map(len, xs))]
    return y, len(y), lambda slopes, rate: [slopes[start:end] for start, end in pairwise(ends)]


KINDS = {kind.__name__: kind for kind in (embed, linear, tanh, add, multiply, concat)}
