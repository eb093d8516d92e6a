"""A task whose evaluator asks a model server."""

from testbed.project import Project
from testbed.server import Reply

KEY = "sk-real-0123456789abcdef"
# Like many evaluators, it takes a call that fails for a wrong answer.
EVALUATOR = """\
import json, os, urllib.request

def ask():
    body = json.dumps({"model": "dearer", "messages": [{"role": "user", "content": os.environ["OPENAI_MODEL"]}]})
    headers = {"authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
    request = urllib.request.Request(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body.encode(), headers)
    try:
        return int(json.load(urllib.request.urlopen(request))["choices"][0]["message"]["content"])
    except OSError:
        return 0

import solution
print("score:", solution.VALUE * ask())
"""


def seven(_):
    return Reply("7", usage=(90, 10))


def served(folder, url, ideas=(), evaluator=EVALUATOR, **task):
    server = {"base_url": f"{url}/v1", "model": "small", "key_env": "MINE", "price": {"input": 10, "output": 10}}
    task["evaluate"] = {"server": server, **task.get("evaluate", {})}
    project = Project(folder, {"eval.py": evaluator}, ideas=list(ideas), **task)
    project.env |= {"MINE": KEY, "OPENAI_API_KEY": "sk-other-0123456789"}
    return project
