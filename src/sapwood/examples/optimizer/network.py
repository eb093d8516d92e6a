"""A language model of letters. It adds the embeddings of the last two, applies tanh, and predicts the next."""

import math
import re
from operator import add, mul
from pathlib import Path

LETTERS = " abcdefghijklmnopqrstuvwxyz"
WIDTH = 16
# The weights are rows of WIDTH numbers: an embedding for each letter in each place, then an output row for each.
EMBEDDINGS, ROWS = 2 * len(LETTERS), 3 * len(LETTERS)


def read(split):
    """Each letter of the text, with the rows that embed the two before it."""
    text = [LETTERS.index(c) for c in re.sub("[^a-z]+", " ", Path(f"text/{split}.txt").read_text().lower())]
    return [((a, len(LETTERS) + b), c) for a, b, c in zip(text, text[1:], text[2:], strict=False)]


def forward(weights, context):
    hidden = [math.tanh(a + b) for a, b in zip(weights[context[0]], weights[context[1]], strict=True)]
    logits = [sum(map(mul, row, hidden)) for row in weights[EMBEDDINGS:]]
    top = max(logits)
    log_total = math.log(sum(math.exp(logit - top) for logit in logits))
    return hidden, [logit - top - log_total for logit in logits]


def loss(weights, examples):
    log_chances = {context: forward(weights, context)[1] for context in dict(examples)}
    return -sum(log_chances[context][letter] for context, letter in examples) / len(examples)


def gradients(weights, batch):
    rows, hiddens, errors = [[0.0] * WIDTH] * EMBEDDINGS, [], []
    columns = list(zip(*weights[EMBEDDINGS:], strict=True))
    for context, letter in batch:
        hidden, log_chances = forward(weights, context)
        error = [(math.exp(each) - (i == letter)) / len(batch) for i, each in enumerate(log_chances)]
        back = [sum(map(mul, column, error)) * (1 - h * h) for column, h in zip(columns, hidden, strict=True)]
        for row in context:
            rows[row] = list(map(add, rows[row], back))
        hiddens.append(hidden)
        errors.append(error)
    units = list(zip(*hiddens, strict=True))
    return rows + [[sum(map(mul, unit, error)) for unit in units] for error in zip(*errors, strict=True)]
