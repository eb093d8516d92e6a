"""Exported lines in Harbor's Agent Trajectory Interchange Format."""

import json
from collections.abc import Iterable
from importlib.metadata import version
from pathlib import Path

from sapwood.models.conversation import Message, last_object
from sapwood.store.documents import Json
from sapwood.training.export.weights import EARLIER

VERSION = version("sapwood")


def write_atif(lines: Iterable[Json], folder: Path) -> None:
    """A file for each line, in a folder for each split."""
    for number, line in enumerate(lines, 1):
        split_folder = folder / line["meta"]["split"]
        split_folder.mkdir(parents=True, exist_ok=True)
        (split_folder / f"{number:06}.json").write_text(json.dumps(_trajectory(line)))


def _trajectory(line: Json) -> Json:
    meta = line["meta"]
    agent = {"name": "sapwood", "version": VERSION, "model_name": meta["model"], "tool_definitions": line["tools"]}
    return {
        "schema_version": "ATIF-v1.7",
        "session_id": f"{meta['run']}/{meta['node']}",
        "trajectory_id": meta["id"],
        "agent": agent,
        "steps": _steps(line),
        "extra": {name: value for name, value in meta.items() if name != "weights"},
    }


def _steps(line: Json) -> list[Json]:
    """A tool's result is no step of its own: it joins the step that made the call."""
    reasons = {weight["message"]: weight["why"] for weight in line["meta"]["weights"]}
    steps: list[Json] = []
    steps_by_call: dict[str, Json] = {}
    for index, message in enumerate(line["messages"]):
        text = message["content"] or ""
        if message["role"] == "tool":
            call_id = message["tool_call_id"]
            observation = steps_by_call[call_id].setdefault("observation", {"results": []})
            observation["results"].append({"source_call_id": call_id, "content": text})
            continue
        step: Json = {"step_id": len(steps) + 1, "source": message["role"], "message": text}
        if message["role"] == "assistant":
            step["source"] = "agent"
            step["extra"] = {"weight": message["weight"], "why": reasons[index]}
            step["is_copied_context"] = reasons[index] == EARLIER
        for call in message.get("tool_calls", ()):
            step.setdefault("tool_calls", []).append(_tool_call(call))
            steps_by_call[call["id"]] = step
        steps.append(step)
    return steps


def _tool_call(call: Message) -> Json:
    function = call["function"]
    arguments = last_object(function["arguments"]) or {}
    return {"tool_call_id": call["id"], "function_name": function["name"], "arguments": arguments}
