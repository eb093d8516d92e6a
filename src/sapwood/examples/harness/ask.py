"""Stage one: put a set of questions to the agent. The answers are absent while this runs."""

import json
import sys
from pathlib import Path

from agent import answer
from grade import first_lines

corpus = Path(f"corpus/{sys.argv[1]}.txt").read_text()
replies = [answer(corpus, question) for question in first_lines(f"questions/{sys.argv[2]}.txt")]
Path("replies.json").write_text(json.dumps(replies))
