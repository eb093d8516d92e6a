"""Time and memory of the commands that read a run, at 500 and 5,000 nodes. Simulated runs; see docs/dashboard.md."""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from playwright.sync_api import Browser, sync_playwright

from testbed.simulated_run import simulate

SIZES = (500, 5_000)
REPEATS = 3
COMMANDS = ("status", "tree", "report -o report.html", "report -o report.md")
# A child's peak memory counts its parent's, so a parent that is next to empty starts each command.
LAUNCHER = """
import resource, signal, subprocess, sys
signal.signal(signal.SIGINT, lambda *_: None)
subprocess.run([sys.executable, "-m", "sapwood", *sys.argv[1:]], check=True)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(used.ru_utime + used.ru_stime, used.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3), file=sys.stderr)
"""


def measure(root: Path, command: str, browser: Browser) -> tuple[float, ...]:
    """Wall seconds, CPU seconds and peak megabytes. For `ui`, the wall runs until the tree and a diff are drawn."""
    with browser.new_page() as page:
        began = time.perf_counter()
        launch = [sys.executable, "-S", "-c", LAUNCHER, *command.split()]
        process = subprocess.Popen(launch, cwd=root, stdout=subprocess.PIPE, stderr=subprocess.PIPE, process_group=0)
        wall = None
        if command.startswith("ui") and process.stdout:
            try:
                page.goto(json.loads(process.stdout.readline())["url"])
                page.wait_for_selector("body:has(#tree .node) #panel .diff")
                wall = time.perf_counter() - began
            finally:
                os.killpg(process.pid, signal.SIGINT)
        errors = process.communicate()[1].decode()
        assert process.returncode == 0, errors
        return wall or time.perf_counter() - began, *map(float, errors.split()[-2:])


def opening(report: Path, browser: Browser) -> float:
    with browser.new_page() as page:
        began = time.perf_counter()
        page.goto(report.as_uri())
        page.wait_for_selector("body:has(#tree .node) #panel .diff")
        return time.perf_counter() - began


def main() -> None:
    if not (chromium := shutil.which("chromium")):
        sys.exit("This benchmark needs chromium on PATH.")
    print(f"Simulated runs; the median of {REPEATS}.\n")
    print("| nodes | command | wall s | CPU s | peak MB |\n|--:|---|--:|--:|--:|")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium) as browser:
        for nodes in SIZES:
            with tempfile.TemporaryDirectory() as folder:
                root = Path(folder)
                simulate(root, nodes)
                for command in (*COMMANDS, "ui --json"):
                    repeats = [measure(root, command, browser) for _ in range(REPEATS)]
                    wall, cpu, peak = map(median, zip(*repeats, strict=True))
                    print(f"| {nodes:,} | `{command}` | {wall:.2f} | {cpu:.2f} | {peak:.0f} |", flush=True)
                report = root / "report.html"
                wall = median(opening(report, browser) for _ in range(REPEATS))
                print(f"| {nodes:,} | opening the report, {report.stat().st_size / 1e6:.1f} MB | {wall:.2f} | | |")


if __name__ == "__main__":
    main()
