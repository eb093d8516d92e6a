"""A scripted command agent for both roles. It proposes its ideas one at a time, in order, under the root."""

import json
import os
import sys

with open(sys.argv[1]) as file:
    script = json.load(file)
request = json.load(sys.stdin)
step = request.get("step", "execute")
reply = {}
if step == "ideate" and request["parent"]["parent"] is None:
    done = len(request["children"])
    ideas = list(enumerate(script["ideas"], 1))[done : done + script.get("batch", 1)]
    reply = {"hypotheses": [{"hypothesis": f"Idea {n}", "plan": plan, "prior": 0.9} for n, plan in ideas]}
elif step == "reflect":
    reply = {"insights": {node["id"]: f"Revised after {request['path'][-1]['id']}" for node in request["path"]}}
elif step == "execute":
    if ending := os.system(request["node"]["plan"] or script["unplanned"]):
        sys.exit(os.waitstatus_to_exitcode(ending))
    reply = {"summary": "Done. score: 99", "insight": f"Lesson of {request['node']['id']}"}
print("\n" + json.dumps({**reply, **script.get("always", {}), **script.get(step, {})}))
