"""Stage one: have the generator write a problem for each of a split's answers."""

import json
import os
import random
from pathlib import Path

from generator import generate
from grade import briefs

problems = generate(briefs(os.environ.get("SAPWOOD_SPLIT", "dev")), random.Random(os.environ.get("SAPWOOD_SEED")))
Path("problems.json").write_text(json.dumps(problems))
