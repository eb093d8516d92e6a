"""Write small judge problems, as plain files: `python benchmarks/environments/make.py DIR`.

Each has a baseline that misreads its statement, and so passes only some cases. The last three go to DIR/unseen.
"""

import random
import sys
from pathlib import Path

CASES = 30
WORDS = ("ash", "birch", "cedar", "elm", "fir", "hazel", "larch", "maple", "oak", "pine", "rowan", "willow", "yew")
# What the function takes, how a program reads that, and how a case is drawn.
KINDS = {
    "numbers": (
        "a line of integers",
        "list(map(int, input().split()))",
        lambda rng: " ".join(str(rng.randint(-9, 12)) for _ in range(rng.randint(3, 6))),
    ),
    "text": (
        "a line of words",
        "input()",
        lambda rng: " ".join(rng.choice((str.lower, str.title))(w) for w in rng.choices(WORDS, k=rng.randint(1, 4))),
    ),
    "n": ("an integer n, from 1 to 300", "int(input())", lambda rng: str(rng.randint(1, 300))),
}
# Name, kind, what to print, the baseline's answer and the reference's.
PROBLEMS = [
    ("positives", "numbers", "the sum of the positive ones", "sum(numbers)", "sum(x for x in numbers if x > 0)"),
    ("spread", "numbers", "the largest minus the smallest", "max(numbers)", "max(numbers) - min(numbers)"),
    ("evens", "numbers", "how many of them are even", "len(numbers) // 2", "sum(x % 2 == 0 for x in numbers)"),
    ("runner-up", "numbers", "the second largest distinct value", "numbers[1]", "sorted(set(numbers))[-2]"),
    (
        "rises",
        "numbers",
        "how many are larger than the one just before them",
        "len(numbers) - 1",
        "sum(a < b for a, b in zip(numbers, numbers[1:]))",
    ),
    (
        "vowels",
        "text",
        "how many vowels (a, e, i, o, u) it has, in either case",
        "text.count('a')",
        "sum(c in 'aeiou' for c in text.lower())",
    ),
    ("backwards", "text", "the words in reverse order", "text", "' '.join(text.split()[::-1])"),
    ("longest", "text", "the length of the longest word", "len(text)", "max(map(len, text.split()))"),
    ("digits", "n", "the sum of its digits", "n % 10", "sum(map(int, str(n)))"),
    ("divisors", "n", "how many divisors it has", "2", "sum(n % d == 0 for d in range(1, n + 1))"),
    ("bits", "n", "how many ones it has in binary", "len(bin(n))", "bin(n).count('1')"),
    ("squares", "numbers", "the sum of their squares", "sum(numbers) ** 2", "sum(x * x for x in numbers)"),
    ("initials", "text", "the first letters of the words, joined", "text[0]", "''.join(w[0] for w in text.split())"),
    ("threes", "n", "the sum of the multiples of 3 from 1 to n", "n // 3", "sum(range(3, n + 1, 3))"),
]
UNSEEN = 3


def write(folder: Path, kind: str, wanted: str, baseline: str, reference: str) -> None:
    given, reader, draw = KINDS[kind]
    rng = random.Random(folder.name)
    lines = {}
    while len(lines) <= CASES:
        lines[draw(rng)] = None
    folder.mkdir(parents=True)
    (folder / "statement.md").write_text(f"The input is {given}. Print {wanted}.\n")
    for name, answer in (("baseline", baseline), ("solution", reference)):
        (folder / f"{name}.py").write_text(f"{kind} = {reader}\nprint({answer})\n")
    for number, line in enumerate(lines):
        case = folder / (f"{number:02}" if number else "sample")
        value = eval(reader, {"input": line.strip})
        case.with_suffix(".in").write_text(f"{line}\n")
        case.with_suffix(".ans").write_text(f"{eval(reference, {kind: value})}\n")


if __name__ == "__main__":
    for index, (name, *parts) in enumerate(PROBLEMS):
        write(Path(sys.argv[1], "seen" if index < len(PROBLEMS) - UNSEEN else "unseen", name), *parts)
