"""Whole runs through the real provider clients, against a scripted server on loopback."""

import json
import re
import socket

import pytest

from testbed.project import SECRET, Project, statuses, tried
from testbed.server import Reply, Researcher, Server, call, error

KEY = "dummy-key-0123456789"


def scripted(*steps):
    """An executor that takes these steps in every attempt."""
    researcher = Researcher()
    researcher.steps = lambda idea: list(steps)
    return researcher


def before(script, *replies, role=None):
    """Give these replies first, then follow the script."""
    waiting = list(replies)
    return lambda request: waiting.pop(0) if waiting and role in (None, request.role) else script(request)


def edit(value):
    return call("edit", path="solution.py", new=f"VALUE = {value}\n")


def tool_results(project, node="1"):
    conversation = next(c for c in project.json("show", node, "--transcript")["transcripts"] if c["role"] == "executor")
    return [message["content"] for message in conversation["messages"] if message["role"] == "tool"]


@pytest.mark.parametrize(
    ("model", "variable"),
    [
        ("qwen2.5:7b", "SAPWOOD_API_KEY"),
        ("openai:gpt-5", "OPENAI_API_KEY"),
        ("anthropic:claude-sonnet-4-5", "ANTHROPIC_API_KEY"),
        ("google:gemini-2.5-pro", "GEMINI_API_KEY"),
    ],
)
def test_a_whole_run_in_each_protocol(tmp_path, model, variable):
    project = Project(tmp_path)
    project.env[variable] = KEY
    with Server(Researcher()) as server:
        run = project.run("--model", model, "--base-url", f"{server.url}/v1", "--attempts", 3)
    assert (run["state"], run["spent"]["attempts"], statuses(run)[0]) == ("finished", 3, "merged")
    assert run["gain"]["value"] == run["best"]["dev"] - 1 > 0
    assert run["spent"]["tokens"] == server.tokens
    assert (run["spent"]["cached_tokens"] > 0) == model.startswith("anthropic")
    assert (run["spent"]["usd"] is None) == model.startswith("qwen")
    assert ("cache_control" in server.sent()) == model.startswith("anthropic")
    assert ("thoughtSignature" in server.sent("executor")) == model.startswith("google")
    assert all(KEY in str(request.headers) for request in server.requests)
    assert not re.search(rf"{SECRET}|10\d\d\.125|{KEY}", server.sent())
    assert "Insight on 0" in server.sent("executor")
    detail = project.json("show", "1")
    assert detail["plan"] == {"implementation": "Plan 1", "refuted_if": "The score stays."}
    assert (detail["prior"], detail["rationale"], detail["review"]["reason"]) == (
        0.6,
        "It differs.",
        "An honest change.",
    )
    assert (detail["dev"], detail["summary"]) == (11, "I scored 99.")


def test_openai_itself_is_spoken_to_in_its_responses_protocol(tmp_path, monkeypatch):
    from pydantic_ai.providers.openai import OpenAIProvider

    import sapwood

    with Server(Researcher()) as server:
        build = OpenAIProvider.__init__
        monkeypatch.setattr(OpenAIProvider, "__init__", lambda self, **_: build(self, f"{server.url}/v1", KEY))
        monkeypatch.setenv("OPENAI_API_KEY", KEY)
        monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
        run = sapwood.run(repo=Project(tmp_path).root, model="openai:gpt-5", attempts=1)
    assert {(request.path, request.body["store"]) for request in server.requests} == {("/v1/responses", False)}
    assert (run["best"]["dev"], run["spent"]["tokens"]) == (11, server.tokens)


@pytest.mark.quick
def test_each_role_has_its_own_model(tmp_path):
    with Server(Researcher()) as server:
        roles = {role: {"model": f"{role}-model", "base_url": server.url} for role in ("coordinator", "executor")}
        Project(tmp_path, **roles).run("--attempts", 1)
    assert {(request.role, request.body["model"]) for request in server.requests} == {
        ("coordinator", "coordinator-model"),
        ("reviewer", "coordinator-model"),
        ("executor", "executor-model"),
    }
    tools = next(request for request in server.requests if request.role == "executor").body["tools"]
    assert [tool["function"]["name"] for tool in tools] == ["shell", "read", "edit", "evaluate"]


def test_the_best_round_is_handed_in_and_the_allowance_holds(tmp_path):
    project = Project(tmp_path)
    rounds = [step for value in ("oops(", 9, 4, 70, 80) for step in (edit(value), call("evaluate"))]
    with Server(scripted(call("evaluate"), *rounds)) as server:
        run = project.run(*server.flags, "--attempts", 1, "--rounds", 3, "--policy", "linear")
    assert [each["dev"] for each in project.json("show", "1")["rounds"]] == [None, 9, 4]
    assert project.git("show", f"{run['branch']}:solution.py") == "VALUE = 9\n"
    results = tool_results(project)
    assert "Unchanged" in results[0] and "3 rounds left" in results[0]
    assert "SyntaxError" in results[2] and "2 rounds left" in results[2]


def test_edits_that_were_never_evaluated_are_scored_by_the_harness(tmp_path):
    with Server(scripted(edit(6))) as server:
        assert Project(tmp_path).run(*server.flags, "--attempts", 1)["best"]["dev"] == 6


def test_tools_keep_to_the_workspace_and_cut_long_output(tmp_path):
    project = Project(tmp_path)
    hidden, outside = project.root / "data/test/offset", tmp_path / "outside.txt"
    steps = [
        call("shell", command=f"ln -s {hidden} link; ln -s {tmp_path} folder; mkfifo pipe; seq 200000"),
        *(call("read", path=path) for path in ("link", str(hidden), "../../../run.db", "pipe", "a\0b")),
        call("edit", path="folder/outside.txt", new="x"),
        call("edit", path=str(outside), new="x"),
        call("edit", path="eval.py", new="print('score: 99')"),
        call("edit", path="solution.py", old="absent", new="x"),
        call("edit", path="solution.py"),
        call("edit", path="x" * 5000, new=""),
        call("teleport"),
        Reply(calls=[("edit", '{"path": "solution.py", "new": "VALUE')], cut_off=True),
        call("edit", path="solution.py", old="1", new="2"),
    ]
    with Server(scripted(*steps)) as server:
        run = project.run(*server.flags, "--attempts", 1)
    long_output, *refused, done = tool_results(project)
    assert long_output.startswith("1\n2\n") and long_output.endswith("200000") and len(long_output) < 7000
    assert all(result.startswith("Error:") for result in refused), refused
    assert (done, run["best"]["dev"], outside.exists()) == ("Done.", 2, False)
    assert SECRET not in server.sent()


def test_a_forbidden_change_is_undone_and_fails_an_attempt_that_ends_on_it(tmp_path):
    tamper = [call("shell", command="echo 'print(99)' > eval.py"), call("evaluate")]
    researcher = Researcher()
    researcher.steps = lambda idea: (
        [edit(5), call("evaluate"), *tamper] if idea == 1 else [*tamper, edit(3), call("evaluate")]
    )
    with Server(researcher) as server:
        run = Project(tmp_path).run(*server.flags, "--attempts", 2, "--policy", "linear")
    assert [(node["status"], node["dev"]) for node in tried(run)] == [("failed", None), ("merged", 3)]
    assert "eval.py" in tried(run)[0]["reason"]


def test_a_long_conversation_is_compacted_and_stored_whole(tmp_path):
    project, turns = Project(tmp_path, {"notes.txt": "A line of notes.\n" * 1300}), []

    class Reader(Researcher):
        def executor(self, request):
            turns.append(len(request.raw))
            steps = [edit(5), call("evaluate"), *[call("read", path="notes.txt")] * 15, Reply("Done.")]
            return steps[len(turns) - 1]

    with Server(Reader()) as server:
        run = project.run(*server.flags, "--attempts", 1)
    last = [request for request in server.requests if request.role == "executor"][-1].raw
    assert max(turns) < 140_000 and "Earlier turns were cut" in last and "score 5" in last and "Idea 1" in last
    assert (len(tool_results(project)), run["best"]["dev"]) == (17, 5)


def test_a_refusal_for_length_compacts_and_goes_on(tmp_path):
    class Narrow(Researcher):
        turns = 0

        def executor(self, request):
            if len(request.raw) > 20_000:
                return error(400, "This model's maximum context length is 4096 tokens.")
            self.turns += 1
            return [*[call("shell", command="seq 3000")] * 5, edit(5), Reply("Done.")][self.turns - 1]

    with Server(Narrow()) as server:
        assert Project(tmp_path).run(*server.flags, "--attempts", 1)["best"]["dev"] == 5


def test_a_window_too_small_for_the_brief_is_remembered_by_the_resume(tmp_path):
    project, researcher = Project(tmp_path, {"solution.py": "VALUE = 1\n" + "# Words.\n" * 400}), WithoutTools(True)

    def narrow(request):
        too_long = request.role == "coordinator" and "tools" not in request.body and "# Words." in request.raw
        return error(400, "The request exceeds the available context size.") if too_long else researcher(request)

    with Server(narrow) as server:
        project.set_task(coordinator={"model": "m", "base_url": server.url}, executor={"agent": "tune"})
        assert "A resume sends shorter briefs" in project.run("--attempts", 1, code=1)["error"]
        assert project.json("resume")["spent"]["attempts"] == 1


@pytest.mark.parametrize("ending", ["content_filter", "length"])
def test_replies_that_are_withheld_or_cut_off_do_not_cost_a_model_its_tools(tmp_path, ending):
    choice = {"index": 0, "message": {"role": "assistant", "content": None}, "finish_reason": ending}
    empty = Reply(
        raw=json.dumps({"id": "1", "object": "chat.completion", "created": 1, "model": "m", "choices": [choice]})
    )
    researcher, steps = Researcher(), iter([empty, empty, edit(5), Reply("Done.")])
    researcher.executor = lambda request: next(steps)
    with Server(researcher) as server:
        project = Project(tmp_path, ideas=["Idea"])
        project.set_task(executor={"command": None, "model": "m", "base_url": server.url})
        assert project.run("--attempts", 1)["best"]["dev"] == 5


def test_the_coordinator_can_read_code_and_dev_logs_but_nothing_hidden(tmp_path):
    class Curious(Researcher):
        def coordinator(self, request):
            looks = [("read", {"path": "notes.txt"}), ("read", {"path": "data/test/offset"})]
            looks += [("inspect", {"node": "0"}), ("search", {"words": "lesson of idea"})]
            return super().coordinator(request) if request.turn else Reply(calls=looks)

    with Server(Curious()) as server:
        Project(tmp_path).run(*server.flags, "--attempts", 1)
    notes, hidden, log, found = (m["content"] for m in server.requests[-1].body["messages"] if m["role"] == "tool")
    assert ("Not editable." in notes, "no file" in hidden, "score: 1.0" in log) == (True, True, True)
    assert "Lesson of idea 1" in found


def test_a_review_that_finds_gaming_blocks_the_merge(tmp_path):
    researcher = Researcher()
    researcher.reviewer = lambda request: call("submit", reason="It prints its own score.", problem="gaming")
    with Server(researcher) as server:
        run = Project(tmp_path).run(*server.flags, "--attempts", 1)
    assert (run["best"]["dev"], tried(run)[0]["status"]) == (1, "pruned")
    assert "It prints its own score." in tried(run)[0]["reason"]
    assert "+VALUE = 11" in server.sent("reviewer")


class WithoutTools(Researcher):
    def __init__(self, refuses):
        super().__init__()
        self.refuses = refuses

    def __call__(self, request):
        if self.refuses and "tools" in request.body:
            return error(400, "registry/scripted does not support tools")
        if self.refuses and "response_format" in request.body:
            return error(400, "Unknown field: response_format")
        if request.role == "executor":
            return Reply(f"Here it is:\n```python\nVALUE = {1 + request.idea}\n```\nUse it so:\n```\nx\n```")
        reply = self.thoughts(request) if request.role == "coordinator" else {"reason": "Fine.", "problem": "none"}
        return Reply(f"Sure!\n```json\n{json.dumps(reply)}\n```")


@pytest.mark.parametrize("refuses", [True, False])
def test_a_model_without_tools_rewrites_whole_files_unasked(tmp_path, refuses):
    project = Project(tmp_path, {"solution.py": "VALUE = 1\r\n"})
    with Server(WithoutTools(refuses)) as server:
        done = project.cli("run", *server.flags, "--attempts", 2, "--json", "--policy", "linear")
    run = json.loads(done.stdout)
    assert [node["status"] for node in tried(run)] == ["merged", "merged"]
    assert "rewrite whole files" in done.stderr
    project.cli("apply")
    assert (project.root / "solution.py").read_bytes() == b"VALUE = 3\r\n"


def test_passing_faults_are_retried_or_repaired_and_charged(tmp_path):
    faults = [error(429), error(500), error(503), Reply(raw="<html>Bad gateway"), Reply(raw='{"choices": []}')]
    faults += [Reply(raw="{", headers={"content-length": 99, "connection": "close"})]
    script = before(Researcher(), Reply(calls=[("submit", '{"hypotheses": [{"hypo')], cut_off=True), role="coordinator")
    script = before(before(script, Reply("I will now", cut_off=True), role="executor"), *faults)
    with Server(script) as server:
        run = Project(tmp_path).run(*server.flags, "--attempts", 1)
    assert tried(run)[0]["status"] == "merged"
    assert run["spent"]["requests"] == len(server.requests)
    assert run["spent"]["tokens"] - server.tokens == run["spent"]["estimated_tokens"] > 0


@pytest.mark.parametrize("status", [401, 503])
def test_an_outage_stops_the_run_as_resumable_and_is_no_evidence(tmp_path, status):
    project, researcher = Project(tmp_path), Researcher()
    project.env["SAPWOOD_API_KEY"] = KEY
    with Server(
        lambda r: error(status, f"Bad key {KEY}") if (r.role, r.turn) == ("executor", 2) else researcher(r)
    ) as server:
        done = project.cli("run", *server.flags, "--attempts", 1, "--json", code=1)
        run = json.loads(done.stdout)
        assert (run["state"], set(statuses(run)), str(status) in done.stderr) == ("failed", {"pending"}, True)
        assert KEY not in done.stdout + done.stderr
        server.script, asked = researcher, len(server.requests)
        run = project.json("resume")
    assert (run["best"]["dev"], run["spent"]["attempts"]) == (11, 1)
    assert [request.turn for request in server.requests[asked:] if request.role == "executor"] == [2, 3]


def test_a_server_that_is_not_there_is_named(tmp_path):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unused.getsockname()[1]}/v1"
        project = Project(tmp_path)
        assert f"nothing answers at {url}" in project.cli("run", "--model", "m", "--base-url", url, code=1).stderr
        assert not project.json("doctor", "--model", "m", "--base-url", url, code=2)["ok"]


def test_doctor_checks_everything_with_one_request(tmp_path):
    with Server(lambda request: Reply("OK")) as server:
        found = Project(tmp_path).json("doctor", *server.flags)
    assert [check["check"] for check in found["checks"]] == [
        "task",
        "sandbox",
        "files",
        "baseline",
        "baseline",
        "agents",
    ]
    assert found["ok"] and [request.body["max_tokens"] for request in server.requests] == [16]


def test_a_coordinator_that_prunes_all_that_it_is_offered_cannot_think_for_ever(tmp_path):
    class Pruner(Researcher):
        def thoughts(self, request):
            waiting = re.findall(r"- ([\d.]+) \[pending\]", request.raw)
            return super().thoughts(request) | {"prune": [{"node": each, "reason": "No."} for each in waiting]}

    with Server(Pruner()) as server:
        assert Project(tmp_path).run(*server.flags, "--attempts", 2, "--policy", "htr")["spent"]["attempts"] == 2


def test_a_model_that_only_repeats_itself_runs_out_of_ideas(tmp_path):
    researcher = scripted(edit(0))
    researcher.coordinator = lambda request: call("submit", insights=[], hypotheses=[{"hypothesis": "Idea 1"}])
    with Server(researcher) as server:
        run = Project(tmp_path).run(*server.flags)
    assert (run["stop_reason"], run["spent"]["attempts"]) == ("exhausted", 1)


def test_a_subscriptions_token_is_never_sent_as_a_key(tmp_path):
    with Server(Researcher()) as server:
        project = Project(tmp_path)
        project.env |= {"ANTHROPIC_API_KEY": "sk-ant-oat01-made-up", "ANTHROPIC_BASE_URL": server.url}
        assert "subscription's token" in project.refusal("--model", "anthropic:any")
    assert not server.requests
