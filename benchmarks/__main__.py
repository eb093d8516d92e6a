"""`python -m benchmarks [NAME ...]` runs these one after another, each in a process of its own."""

import subprocess
import sys

NAMES = (
    "gate",
    "gate_command",
    "search",
    "prompts",
    "soak",
    "harness",
    "interfaces",
    "views",
    "kills",
    "export",
    "sources",
)

for name in sys.argv[1:] or NAMES:
    print(f"\n# {name}\n", flush=True)
    subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], check=True)
