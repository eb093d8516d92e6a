"""Stage one: have the generator write questions about a split's catalogue."""

import json
import os
import random
from pathlib import Path

from generator import generate
from grade import load

catalogue, answers = load(os.environ.get("SAPWOOD_SPLIT", "dev"))
questions = generate(catalogue, answers, random.Random(os.environ.get("SAPWOOD_SEED")))
Path("questions.json").write_text(json.dumps(questions))
