"""Train the layers in graph.json until the compute is spent, and score them on a split's text."""

import json
import math
import os
import random
import re
import sys
from operator import add
from pathlib import Path
from statistics import fmean

from layers import KINDS

COMPUTE, LAYER_COST, RATE = 5_000_000, 40, 0.3
LETTERS, MAX_CONTEXT = " abcdefghijklmnopqrstuvwxyz", 16


def read(split):
    """For each sentence, its letters, each with those before it by how far back they lie."""
    for line in Path(f"text/{split}.txt").read_text().lower().splitlines():
        text = " " * MAX_CONTEXT + re.sub("[^a-z]+", " ", line)
        places = range(MAX_CONTEXT, len(text))
        yield [(dict(enumerate(reversed(text[i - MAX_CONTEXT : i]), 1)), LETTERS.index(text[i])) for i in places]


def run(history, letter, rate=0):
    """The loss on one letter, and the work that it took. With a rate, the layers also learn from it."""
    outputs, tape, work = {}, [], 0
    for name, (kind, *arguments) in graph.items():
        values = [outputs[each] if each in outputs else int(each) for each in arguments]
        outputs[name], cost, back = KINDS[kind](weights[name], history, *values)
        tape.append((name, [each for each in arguments if each in outputs], back))
        work += LAYER_COST + cost
    if len(logits := outputs[name]) != len(LETTERS):
        sys.exit(f"The last layer must have width {len(LETTERS)}, not {len(logits)}.")
    top = max(logits)
    log_total = math.log(sum(math.exp(logit - top) for logit in logits))
    slopes = {name: [math.exp(logit - top - log_total) - (i == letter) for i, logit in enumerate(logits)]}
    for name, inputs, back in reversed(tape) if rate else ():
        if name not in slopes:
            sys.exit(f"No later layer uses {name}.")
        for source, slope in zip(inputs, back(slopes[name], rate), strict=True):
            slopes[source] = list(map(add, slopes[source], slope)) if source in slopes else slope
    return log_total - (logits[letter] - top), work


graph = json.loads(Path("graph.json").read_text())
weights = {name: {} for name in graph}
random.seed(int(os.environ.get("SAPWOOD_SEED", 0)))
train = [example for sentence in read("train") for example in sentence]
steps = COMPUTE // run(*train[0])[1]
for step, example in enumerate(random.choices(train, k=steps)):
    run(*example, RATE * (1 - step / steps))
items = {row: fmean(run(*example)[0] for example in sentence) for row, sentence in enumerate(read(sys.argv[1]))}
feedback = f"The compute paid for {steps} steps of one letter each."
print(json.dumps({"loss": fmean(items.values()), "feedback": feedback, "items": items}))
