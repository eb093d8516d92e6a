"""The evaluations that a run makes whatever the gate decides, and how they scale with the budget."""

# Where looks are cheap, the dev seed moves on after so many attempts, so that no luck on it lasts.
DEV_SEED_ATTEMPTS = 6
# One round on dev, and one look at the deciding split.
FEWEST_FOR_ATTEMPT = 2
# The baseline once on each split, one attempt, and the final pair.
FEWEST_FOR_RUN = 6
# Of code that has worked before, or whose failure may be chance.
TRIES = 4


def baseline_repeats(evaluations: float) -> tuple[int, int]:
    """On dev and on test, in a budget that holds this many evaluations. A second score shows the noise."""
    if evaluations < 16:
        return 1, 1
    if evaluations < 120:
        return 2, 1
    return 2, 2
