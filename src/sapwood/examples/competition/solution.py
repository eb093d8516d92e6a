"""Boosted trees on the raw columns."""

from boosting import submit

TREES = 30
LEARNING_RATE = 0.1
DEPTH = 3
MIN_LEAF = 10


def features(row):
    return [row[name] for name in ("shop_x", "shop_y", "door_x", "door_y", "hour", "day", "rain", "items")]


submit(features, TREES, LEARNING_RATE, DEPTH, MIN_LEAF)
