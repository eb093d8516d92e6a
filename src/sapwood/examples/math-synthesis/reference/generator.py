"""Try each problem on the solver once, and make the next one harder or easier."""

from grade import solves

BEST_RATE = 0.37  # the pass rate at which pass@4 minus pass@1 peaks


def generate(answers, rng):
    problems, size = [], 12.0
    for answer in answers:
        # Each step is at most 40, so a greater size means more steps.
        numbers = [rng.randint(2, min(round(size), 40)) for _ in range(1 + int(size / 40))]
        numbers = [rng.choice([number, -number]) if sum(numbers) < answer else -number for number in numbers]
        steps = "".join(f" {'+' if number > 0 else '-'} {abs(number)}" for number in numbers)
        problems.append(f"{answer - sum(numbers)}{steps}")
        size = min(max(size * 1.5 ** (solves(problems[-1], answer) - BEST_RATE), 6), 300)
    return problems
