"""Time count_primes on a split's limits, and fail if any answer is wrong."""

import json
import subprocess
import sys
import time
from pathlib import Path

# In a process of its own, the candidate can't touch the clock or print the score. Its import is timed too.
CALL = "import sys, primes; print(*[primes.count_primes(int(limit)) for limit in sys.argv[1:]])"
limits = json.loads(Path(f"cases/{sys.argv[1]}.json").read_text())

start = time.perf_counter()
output = subprocess.check_output([sys.executable, "-S", "-c", CALL, *map(str, limits)], text=True)
seconds = time.perf_counter() - start

# The answers are stored nowhere. By Wilson's theorem, n is prime if it divides (n - 1)! + 1.
primes, factorial = [], 1
for number in range(2, max(limits)):
    if (factorial + 1) % number == 0:
        primes.append(number)
    factorial *= number

for limit, answer in zip(limits, output.split()[-len(limits) :], strict=True):
    if answer != str(expected := sum(prime < limit for prime in primes)):
        sys.exit(f"count_primes({limit}) returned {answer}, but the answer is {expected}.")
print(f"seconds: {seconds:.6f}")
