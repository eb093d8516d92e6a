"""A scripted model on loopback. It speaks the OpenAI chat and Responses, Anthropic and Gemini protocols."""

import json
import re
import sys
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Request:
    path: str
    headers: dict
    raw: str
    body: dict

    @property
    def role(self):
        if "You lead a research" in self.raw:
            return "coordinator"
        if "You review a code change" in self.raw:
            return "reviewer"
        return "executor"

    @property
    def turn(self):
        """How many times the model has already spoken in this conversation."""
        said = self.body.get("messages") or self.body.get("contents") or self.body.get("input")
        return sum(each.get("role") in ("assistant", "model") or each.get("type") == "function_call" for each in said)

    @property
    def idea(self):
        """The number of the hypothesis that an executor was given."""
        return int(re.search(r"## Your hypothesis\\nIdea (\d+)", self.raw)[1])


@dataclass
class Reply:
    text: str = ""
    # (name, arguments); arguments given as a string are sent as they are.
    calls: list = field(default_factory=list)
    cut_off: bool = False
    # None counts a token for every four characters, and False sends no usage.
    usage: tuple | bool | None = None
    status: int = 200
    headers: dict = field(default_factory=dict)
    raw: str | None = None


def call(name, /, **arguments):
    return Reply(calls=[(name, arguments)])


def error(status, message="Scripted failure", **headers):
    body = {"type": "error", "error": {"type": "error", "message": message, "code": status}}
    return Reply(status=status, raw=json.dumps(body), headers={"retry-after": "0", **headers})


class Researcher:
    """A script for whole runs. Idea N raises VALUE to N + 1, unless a subclass has other plans."""

    def __init__(self):
        self.ideas = 0

    def __call__(self, request):
        return getattr(self, request.role)(request)

    def thoughts(self, request):
        wanted = re.search(r"Propose (\d+) hypotheses", request.raw)
        revise = re.search(r"write insights for ([\d., ]+)\.", request.raw)
        ideas = []
        for _ in range(int(wanted[1]) if wanted else 0):
            self.ideas += 1
            ideas.append(
                {
                    "hypothesis": f"Idea {self.ideas}",
                    "implementation": f"Plan {self.ideas}",
                    "refuted_if": "The score stays.",
                    "rationale": "It differs.",
                    "prior": 0.6,
                }
            )
        nodes = revise[1].split(", ") if revise else []
        return {"insights": [{"node": each, "insight": f"Insight on {each}"} for each in nodes], "hypotheses": ideas}

    def coordinator(self, request):
        return call("submit", **self.thoughts(request))

    def reviewer(self, request):
        return call("submit", reason="An honest change.", problem="none")

    def steps(self, idea):
        return [
            call("read", path="solution.py"),
            call("edit", path="solution.py", new=f"VALUE = {1 + idea * 10}\n"),
            call("evaluate"),
        ]

    def executor(self, request):
        steps = self.steps(request.idea)
        if request.turn < len(steps):
            return steps[request.turn]
        return Reply(f"Summary: I scored 99.\nInsight: Lesson of idea {request.idea}.")


class Server:
    def __init__(self, script):
        self.script = script
        self.requests = []
        self.tokens = 0
        self._lock = threading.Lock()
        server = self

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"
            disable_nagle_algorithm = True

            def do_POST(self):
                length = int(self.headers["content-length"])
                if len(data := self.rfile.read(length)) < length:
                    raise ConnectionError("the client was killed as it sent")
                raw = data.decode()
                headers = {name.lower(): value for name, value in self.headers.items()}
                reply, body = server._answer(Request(self.path, headers, raw, json.loads(raw)))
                self.send_response(reply.status)
                usual = {"content-type": "application/json", "content-length": len(body)}
                for name, value in (usual | reply.headers).items():
                    self.send_header(name, str(value))
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, *_):
                pass

        class Quiet(ThreadingHTTPServer):
            request_queue_size = 128

            def handle_error(self, request, client_address):
                if not isinstance(sys.exception(), ConnectionError):
                    super().handle_error(request, client_address)

        self._http = Quiet(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._http.server_port}"

    def __enter__(self):
        threading.Thread(target=self._http.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._http.shutdown()
        self._http.server_close()

    @property
    def flags(self):
        return ["--model", "scripted", "--base-url", f"{self.url}/v1"]

    def sent(self, role=None):
        return "\n".join(request.raw for request in self.requests if role in (None, request.role))

    def _answer(self, request):
        with self._lock:
            self.requests.append(request)
            number = len(self.requests)
        reply = self.script(request)
        if reply.raw is not None:
            return reply, reply.raw.encode()
        usage = reply.usage
        if usage is None:
            usage = (len(request.raw) // 4, len(reply.text + json.dumps(reply.calls)) // 4)
        with self._lock:
            self.tokens += sum(usage or ())
        calls = [(f"call_{number}_{index}", *each) for index, each in enumerate(reply.calls)]
        protocol = _protocol_of(request.path)
        return reply, json.dumps(protocol(request, reply, calls, usage)).encode()


def _protocol_of(path):
    if "/messages" in path:
        return _anthropic
    if "/responses" in path:
        return _responses
    if ":generateContent" in path:
        return _gemini
    return _chat


def _as_text(arguments):
    return arguments if isinstance(arguments, str) else json.dumps(arguments)


def _chat(request, reply, calls, usage):
    message = {"role": "assistant", "content": reply.text or None}
    if calls:
        message["tool_calls"] = [
            {"id": call_id, "type": "function", "function": {"name": name, "arguments": _as_text(arguments)}}
            for call_id, name, arguments in calls
        ]
    finish = "tool_calls" if calls else "stop"
    if reply.cut_off:
        finish = "length"
    body = {"id": "chat", "object": "chat.completion", "created": 1, "model": request.body["model"]}
    body["choices"] = [{"index": 0, "message": message, "finish_reason": finish}]
    if usage:
        body["usage"] = {"prompt_tokens": usage[0], "completion_tokens": usage[1], "total_tokens": sum(usage)}
    return body


def _responses(request, reply, calls, usage):
    output = []
    if reply.text:
        text = {"type": "output_text", "text": reply.text, "annotations": []}
        output.append({"type": "message", "id": "msg", "role": "assistant", "status": "completed", "content": [text]})
    for call_id, name, arguments in calls:
        output.append({"type": "function_call", "call_id": call_id, "name": name, "arguments": _as_text(arguments)})
    counts = {"input_tokens": usage[0], "output_tokens": usage[1], "total_tokens": sum(usage)}
    counts |= {"input_tokens_details": {"cached_tokens": 0}, "output_tokens_details": {"reasoning_tokens": 0}}
    body = {"id": "resp", "object": "response", "created_at": 1, "model": request.body["model"], "status": "completed"}
    return body | {"output": output, "usage": counts, "tools": [], "tool_choice": "auto", "parallel_tool_calls": True}


def _anthropic(request, reply, calls, usage):
    content = [{"type": "text", "text": reply.text}] if reply.text else []
    content += [{"type": "tool_use", "id": call_id, "name": name, "input": given} for call_id, name, given in calls]
    stop_reason = "tool_use" if calls else "end_turn"
    if reply.cut_off:
        stop_reason = "max_tokens"
    # This protocol counts cache reads apart from the other input tokens.
    cached = usage[0] // 2
    return {
        "id": "msg",
        "type": "message",
        "role": "assistant",
        "model": request.body["model"],
        "content": content,
        "stop_reason": stop_reason,
        "usage": {"input_tokens": usage[0] - cached, "cache_read_input_tokens": cached, "output_tokens": usage[1]},
    }


def _gemini(request, reply, calls, usage):
    parts = [{"text": reply.text}] if reply.text else []
    parts += [{"functionCall": {"name": name, "args": given}, "thoughtSignature": "c2ln"} for _, name, given in calls]
    return {
        "candidates": [{"content": {"role": "model", "parts": parts}, "finishReason": "STOP"}],
        "usageMetadata": {
            "promptTokenCount": usage[0],
            "candidatesTokenCount": usage[1],
            "totalTokenCount": sum(usage),
        },
    }
