"""Check packing.txt in exact arithmetic, with no tolerance, and print its sum of radii."""

import sys
from fractions import Fraction
from itertools import combinations
from pathlib import Path

COUNT = 26

lines = Path("packing.txt").read_text().strip().splitlines()
if len(lines) != COUNT:
    sys.exit(f"Expected {COUNT} circles, one on each line, but got {len(lines)}.")

circles = {}
for number, line in enumerate(lines, 1):
    try:
        # A Fraction can't be NaN or infinite, so no comparison below can pass by being undefined.
        x, y, radius = circles[number] = [Fraction(float(word)) for word in line.split()]
    except (ValueError, OverflowError):
        sys.exit(f"Line {number} must hold three finite numbers: x, y and the radius.")
    if radius <= 0:
        sys.exit(f"The radius of circle {number} must be above 0.")
    if radius > min(x, y, 1 - x, 1 - y):
        sys.exit(f"Circle {number} leaves the unit square.")

for (first, (x1, y1, r1)), (second, (x2, y2, r2)) in combinations(circles.items(), 2):
    if (x1 - x2) ** 2 + (y1 - y2) ** 2 < (r1 + r2) ** 2:
        sys.exit(f"Circles {first} and {second} overlap.")

print(f"radii: {float(sum(radius for _, _, radius in circles.values()))}")
