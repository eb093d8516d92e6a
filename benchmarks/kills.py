"""Kill runs at 200 random moments. Each resume is checked for lost work, repeated work and forgotten spend."""

import itertools
import random
import tempfile
from pathlib import Path

from testbed.kills import run_with_kills
from testbed.project import BACKENDS

KILLS = 200


def main():
    kills = runs = 0
    for backend, parallel in itertools.cycle(itertools.product(BACKENDS, (1, 3))):
        with tempfile.TemporaryDirectory() as folder:
            most = min(25, KILLS - kills)
            rng = random.Random(1000 + runs)
            kills += run_with_kills(Path(folder), rng, backend=backend, parallel=parallel, most=most, spread=0.6)
        runs += 1
        if kills >= KILLS:
            break
    print(f"{kills} kills in {runs} runs: nothing lost, nothing paid for twice, no process left.")


if __name__ == "__main__":
    main()
