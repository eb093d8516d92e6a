"""Print a language model's layers as JSON. README.md lists their kinds. The last one scores the 27 letters."""

import json

CONTEXT = 6  # how many letters the model sees
EMBEDDING = 8
HIDDEN = 32

letters = {f"letter{back}": ["embed", EMBEDDING, back] for back in range(1, CONTEXT + 1)}
layers = {
    **letters,
    "joined": ["concat", *letters],
    "hidden": ["linear", HIDDEN, "joined"],
    "active": ["tanh", "hidden"],
    "logits": ["linear", 27, "active"],
}
print(json.dumps(layers))
