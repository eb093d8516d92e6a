"""Exported lines in Harbor's Agent Trajectory Interchange Format."""

import json
from collections.abc import Iterable
from importlib.metadata import version
from pathlib import Path

from sapwood.models.conversation import last_object
from sapwood.store.record import Json
from sapwood.training.export.weights import EARLIER

VERSION = version("sapwood")


def write_atif(lines: Iterable[Json], folder: Path) -> None:
    for number, line in enumerate(lines, 1):
        (side := folder / line["meta"]["split"]).mkdir(parents=True, exist_ok=True)
        (side / f"{number:06}.json").write_text(json.dumps(_trajectory(line)))


def _trajectory(line: Json) -> Json:
    meta, steps = line["meta"], list[Json]()
    reasons = {each["message"]: each["why"] for each in meta["weights"]}
    callers: dict[str, Json] = {}
    for index, message in enumerate(line["messages"]):
        role, text = message["role"], message["content"] or ""
        if role == "tool":
            results = callers[message["tool_call_id"]].setdefault("observation", {"results": []})["results"]
            results.append({"source_call_id": message["tool_call_id"], "content": text})
            continue
        step: Json = {"step_id": len(steps) + 1, "source": "agent" if role == "assistant" else role, "message": text}
        if role == "assistant":
            step["extra"] = {"weight": message["weight"], "why": reasons[index]}
            step["is_copied_context"] = reasons[index] == EARLIER
        for call in message.get("tool_calls", ()):
            name, given = call["function"]["name"], last_object(call["function"]["arguments"]) or {}
            made = {"tool_call_id": call["id"], "function_name": name, "arguments": given}
            step.setdefault("tool_calls", []).append(made)
            callers[call["id"]] = step
        steps.append(step)
    agent = {"name": "sapwood", "version": VERSION, "model_name": meta["model"], "tool_definitions": line["tools"]}
    return {
        "schema_version": "ATIF-v1.7",
        "session_id": f"{meta['run']}/{meta['node']}",
        "trajectory_id": meta["id"],
        "agent": agent,
        "steps": steps,
        "extra": {name: value for name, value in meta.items() if name != "weights"},
    }
