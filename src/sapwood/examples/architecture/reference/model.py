"""At this size a lookup beats a product of matrices: add up tables of the last one, two and three letters."""

import json

tables = {str(places): ["embed", 27, *places] for places in [(1,), (2,), (1, 2), (2, 3), (1, 2, 3)]}
print(json.dumps({**tables, "logits": ["add", *tables]}))
