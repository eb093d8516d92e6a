"""The accuracy of `ask` against its turns, with a real model: python -m benchmarks.ask MODEL [BASE_URL]."""

import os
import re
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import sapwood
from benchmarks.ask_questions import make_corpus

TURNS = 8
# The prompts were tuned on seed 0's wiki.
SEED = 1


def answers_by_turn(found, progress):
    """What it would have answered, had the budget ended after each turn."""
    said = dict(re.findall(r"^Turn (\d+): .*?\. So far: (.*)", "\n".join(progress), re.MULTILINE))
    answers = []
    for turn in range(1, TURNS + 1):
        if turn < found["turns"]:
            answers.append(said.get(str(turn), ""))
        else:
            answers.append(found["answer"])
    return answers


def main(model: str = "local", base_url: str | None = None) -> None:
    right = defaultdict(lambda: [0] * TURNS)
    results = []
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["XDG_CACHE_HOME"] = scratch
        corpus = Path(scratch, "corpus")
        started = time.process_time()
        os.environ.setdefault("HF_HOME", str(Path.home() / ".cache/huggingface"))
        for kind, question, expected in make_corpus(corpus, SEED):
            lines = []
            found = sapwood.ask(question, corpus, model=model, base_url=base_url, turns=TURNS, progress=lines.append)
            answers = answers_by_turn(found, lines)
            marks = [bool(re.search(expected, answer)) for answer in answers]
            right[kind] = [total + mark for total, mark in zip(right[kind], marks, strict=True)]
            results.append((marks[-1], found))
            print(kind, question, marks[-1], found, *lines, sep="\n  ", file=sys.stderr, flush=True)
    print(f"Real model {model}: right answers after 1 to {TURNS} turns, of {len(results)} questions")
    right["all"] = [sum(column) for column in zip(*right.values(), strict=True)]
    for kind, counts in right.items():
        print(f"| {kind} | {' | '.join(map(str, counts))} |")
    for accepted in (True, False):
        marks = [mark for mark, found in results if found["accepted"] is accepted]
        print(f"accepted {accepted}: {sum(marks)} right of {len(marks)}")
    turns = sum(found["turns"] for _, found in results)
    tokens = sum(found["spent"]["tokens"] for _, found in results)
    print(f"{turns} turns, {tokens:,} tokens, {time.process_time() - started:.0f} CPU-seconds in this process")


if __name__ == "__main__":
    main(*sys.argv[1:])
