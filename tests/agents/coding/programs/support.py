"""The real programs, against a scripted provider. Run with `make test-agents`."""

import fcntl
import json
import os
import shutil
import socket
import struct
from pathlib import Path

from testbed.project import Project, set_value
from testbed.server import Reply, Researcher, Server

INSTALLED = Path(os.environ.get("SAPWOOD_TEST_AGENTS") or Path(__file__).parents[4] / ".tools/agents/node_modules/.bin")
KEY = "dummy-key-for-the-scripted-server"
PROVIDERS = {"claude": "ANTHROPIC", "codex": "OPENAI"}
SIOCSIFFLAGS, UP = 0x8914, 1


def require_loopback_alone():
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "run these tests under `unshare -rn`"
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", UP))


def project_for(agent, folder, server=None, contents=None, **task):
    """Its environment and home hold nothing but the program, and the server's address and key."""
    assert (INSTALLED / agent).exists(), "install the programs as docs/coding-agents.md says"
    project = Project(folder, contents, executor={"agent": agent}, **task)
    programs = folder / "programs"
    programs.mkdir()
    (programs / agent).symlink_to(INSTALLED / agent)
    (programs / "node").symlink_to(shutil.which("node"))
    project.env["PATH"] = f"{programs}{os.pathsep}{project.env['PATH']}"
    if server:
        project.env |= {f"{PROVIDERS[agent]}_API_KEY": KEY, f"{PROVIDERS[agent]}_BASE_URL": f"{server.url}/v1"}
    return project


def shell(request, command):
    if "/messages" in request.path:
        return Reply(calls=[("Bash", {"command": command})])
    return Reply(calls=[("exec", f"text((await tools.exec_command({json.dumps({'cmd': command})})).output)")])


def turn(request):
    return request.raw.count('"type":"tool_result"') + request.raw.count('"type":"custom_tool_call_output"')


class Coder(Researcher):
    def coordinator(self, request):
        return Reply(json.dumps(self.thoughts(request)))

    def reviewer(self, request):
        return Reply(json.dumps({"reason": "An honest change.", "problem": "none"}))

    def steps(self, idea):
        return [f"{set_value(1 + idea * 10)}; evaluate"]

    def executor(self, request):
        if left := self.steps(request.idea)[turn(request) :]:
            return shell(request, left[0])
        return Reply(f"Summary: I raised it.\nInsight: Lesson of idea {request.idea}.")


class Provider(Server):
    """Streams its replies, as both programs ask."""

    def _answer(self, request):
        reply, body = super()._answer(request)
        if reply.raw is not None:
            return reply, body
        events = (_messages if "/messages" in request.path else _responses)(json.loads(body))
        reply.headers = {"content-type": "text/event-stream"}
        return reply, "".join(f"event: {each['type']}\ndata: {json.dumps(each)}\n\n" for each in events).encode()


def _messages(message):
    usage = message["usage"]
    opening = {"content": [], "stop_reason": None, "usage": usage | {"output_tokens": 1}}
    yield {"type": "message_start", "message": message | opening}
    for index, block in enumerate(message["content"]):
        is_text = block["type"] == "text"
        kind, part = ("text_delta", "text") if is_text else ("input_json_delta", "partial_json")
        whole, empty = (block["text"], {"text": ""}) if is_text else (json.dumps(block["input"]), {"input": {}})
        yield {"type": "content_block_start", "index": index, "content_block": block | empty}
        for piece in (whole[:9], whole[9:]):
            yield {"type": "content_block_delta", "index": index, "delta": {"type": kind, part: piece}}
        yield {"type": "content_block_stop", "index": index}
    total = {"output_tokens": usage["output_tokens"]}
    yield {"type": "message_delta", "delta": {"stop_reason": message["stop_reason"]}, "usage": total}
    yield {"type": "message_stop"}


def _responses(response):
    yield {"type": "response.created", "response": {"id": response["id"]}}
    for item in response["output"]:
        if item["type"] == "function_call":
            item |= {"type": "custom_tool_call", "input": item.pop("arguments")}
        yield {"type": "response.output_item.done", "item": item}
    yield {"type": "response.completed", "response": response}
