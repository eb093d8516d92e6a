"""The same trees, given the distance along the streets and how the trip lies across the town."""

from boosting import submit


def features(row):
    blocks = abs(row["shop_x"] - row["door_x"]) + abs(row["shop_y"] - row["door_y"])
    west, east = sorted((row["shop_x"], row["door_x"]))
    return [blocks, min(4 - west, east - 4), row["hour"], row["day"], row["rain"], row["items"]]


submit(features, trees=100, learning_rate=0.15, depth=3, min_leaf=8)
