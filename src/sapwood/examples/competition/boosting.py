"""Fit gradient-boosted regression trees to data/train.csv, and write submission.csv."""

import csv
from pathlib import Path


def read(name):
    rows = csv.DictReader(Path(f"data/{name}.csv").read_text().splitlines())
    return [{column: float(value) for column, value in row.items()} for row in rows]


def grow(pairs, depth, min_leaf):
    """Fit a tree to pairs of features and target, and return it as a function of the features."""
    total, cuts = sum(target for _, target in pairs), []
    for column in range(len(pairs[0][0])) if depth > 0 else ():
        ordered, left = sorted((x[column], target) for x, target in pairs), 0
        for count, (value, target) in enumerate(ordered[:-1], 1):
            left += target
            if min_leaf <= count <= len(pairs) - min_leaf and value < ordered[count][0]:
                cuts.append((left**2 / count + (total - left) ** 2 / (len(pairs) - count), column, value))
    if not cuts:
        return lambda x: total / len(pairs)
    _, column, value = max(cuts)
    low = grow([pair for pair in pairs if pair[0][column] <= value], depth - 1, min_leaf)
    high = grow([pair for pair in pairs if pair[0][column] > value], depth - 1, min_leaf)
    return lambda x: low(x) if x[column] <= value else high(x)


def submit(features, trees, learning_rate, depth, min_leaf):
    train, test = read("train"), read("test")
    mean = sum(row["minutes"] for row in train) / len(train)
    residuals, forest = [(features(row), row["minutes"] - mean) for row in train], []
    for _ in range(trees):
        forest.append(tree := grow(residuals, depth, min_leaf))
        residuals = [(x, residual - learning_rate * tree(x)) for x, residual in residuals]
    with open("submission.csv", "w") as file:
        print("id,minutes", file=file)
        for row in test:
            x = features(row)
            print(f"{row['id']:.0f},{mean + learning_rate * sum(tree(x) for tree in forest):.3f}", file=file)
