"""Nearest neighbours, with each training image also moved half a pixel in each direction."""

import math


def moved(image, right, down):
    def pixel(row, column):
        return image[8 * row + column] if 0 <= row < 8 and 0 <= column < 8 else 0

    return tuple(
        (pixel(row, column) + pixel(row - down, column - right)) / 2 for row in range(8) for column in range(8)
    )


def classify(train_images, train_labels, images):
    moves = [(0, 0), (1, 0), (-1, 0), (0, 1), (0, -1)]
    pairs = zip(train_images, train_labels, strict=True)
    known = [(moved(image, *move), label) for image, label in pairs for move in moves]
    points = (moved(image, 0, 0) for image in images)
    return [min(known, key=lambda pair: math.dist(point, pair[0]))[1] for point in points]
