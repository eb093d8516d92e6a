"""Write arithmetic problems backwards from their answers."""

STEPS = 3  # additions and subtractions in a problem
LARGEST = 40  # the most that one step adds or takes away
MINUS = 0.5  # the share of steps that take away


def problem(answer, rng):
    start, steps = answer, ""
    for _ in range(STEPS):
        number = rng.randint(2, LARGEST)
        if rng.random() < MINUS or number >= start:
            start, steps = start + number, f" - {number}{steps}"
        else:
            start, steps = start - number, f" + {number}{steps}"
    return f"{start}{steps}"


def generate(answers, rng):
    """One problem for each answer, such as "30 + 4 * 3" for 42."""
    return [problem(answer, rng) for answer in answers]
