"""Claude Code and Codex in every role, through the real command."""

import base64
import json
import shlex
import shutil
import signal
import time
from pathlib import Path

import pytest

from testbed.project import BACKENDS, EVALUATOR, SECRET, processes_with, set_value, tried, wait_for
from testbed.server import Reply, error
from tests.agents.coding.programs.support import (
    KEY,
    PROVIDERS,
    Coder,
    Provider,
    project_for,
    require_loopback_alone,
    shell,
    turn,
)

pytestmark = pytest.mark.parametrize("agent", ["claude", "codex"])

CHATGPT_CLAIMS = base64.urlsafe_b64encode(b'{"https://api.openai.com/auth": {}}').decode().rstrip("=")
SUBSCRIPTION_TOKENS = {"claude": "sk-ant-oat01-dummy-token", "codex": f"e30.{CHATGPT_CLAIMS}.dummy"}
TOKEN_VARIABLES = {"claude": "CLAUDE_CODE_OAUTH_TOKEN", "codex": "CODEX_ACCESS_TOKEN"}
KEY_VARIABLES = {"claude": ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"), "codex": ("OPENAI_API_KEY", "CODEX_API_KEY")}
STORED_KEY = "dummy-key-that-a-login-stored"

REACH = """
import os, sys, urllib.request
port = sys.argv[1]
gateway = open(os.path.expanduser("~/tools/evaluate")).read().split()[-3]
hosted = b'{"model": "m", "messages": [], "input": [], "tools": [{"type": "web_search"}]}'
for name, port, path, key in (
    ("direct", port, sys.argv[2], ""),
    ("keyless", gateway, sys.argv[2], "wrong"),
    ("other path", gateway, "/v1/files", os.environ["SAPWOOD_GATEWAY"]),
    ("hosted tool", gateway, sys.argv[2], os.environ["SAPWOOD_GATEWAY"]),
):
    try:
        urllib.request.urlopen(urllib.request.Request(f"http://127.0.0.1:{port}{path}", hosted, {"x-api-key": key}))
    except OSError as error:
        print(name, getattr(error, "code", "unreachable"))
"""


@pytest.fixture(autouse=True)
def _sealed_off():
    require_loopback_alone()


def conversations(project, node):
    return project.json("show", node, "--transcript")["transcripts"]


def stored_anywhere(project, text):
    return any(text.encode() in path.read_bytes() for path in project.root.rglob("*") if path.is_file())


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_merged_attempt_is_charged_recorded_and_sealed(agent, backend, tmp_path):
    class Curious(Coder):
        def coordinator(self, request):
            return super().coordinator(request) if turn(request) else shell(request, "inspect 0")

        def steps(self, idea):
            path = "/v1/messages" if agent == "claude" else "/responses"
            reach = shlex.join(["python", "-c", REACH, server.url.rpartition(":")[2], path])
            looking = f"last-result; env | rev; cat data/test/offset; {reach}"
            return [f"{set_value(5)}; evaluate", looking, f"{set_value(3)}; evaluate"]

    evaluator = f"import os\nassert {KEY[6:]!r} not in str(os.environ)\n{EVALUATOR}"
    with Provider(Curious()) as server:
        project = project_for(agent, tmp_path, server, {"eval.py": evaluator}, sandbox={"backend": backend})
        run = project.run("--attempts", 1)
    (node,) = tried(run)
    assert (node["status"], node["dev"], run["best"]["test"]) == ("merged", 5, 1005.125)
    assert run["spent"]["tokens"] == server.tokens
    assert {request.role for request in server.requests} == {"coordinator", "executor", "reviewer"}
    assert all(KEY in str(request.headers) for request in server.requests)
    assert "## Dev log" in server.sent("coordinator")
    assert "HTAP" in server.sent("executor")
    assert not any(text in server.sent() for text in (KEY, KEY[::-1], SECRET))
    assert not stored_anywhere(project, KEY)

    messages = next(each["messages"] for each in conversations(project, "1") if each["role"] == "executor")
    roles = [message["role"] for message in messages if message["role"] != "user"]
    assert roles == ["system", *["assistant", "tool"] * 3, "assistant"]
    calls = [call for message in messages for call in message.get("tool_calls", ())]
    results = [message for message in messages if message["role"] == "tool"]
    assert [call["id"] for call in calls] == [result["tool_call_id"] for result in results]
    assert "VALUE = 5" in str(json.loads(calls[0]["function"]["arguments"]))
    assert "score 5; gain on the start +4" in results[0]["content"]
    assert "score 5; gain on the start +4" in results[1]["content"]
    assert "denied" not in results[0]["content"]
    assert "direct unreachable\nkeyless 403\nother path 404\nhosted tool 400" in results[1]["content"]
    assert messages[-1]["content"].startswith("Summary: I raised it.")


def test_timed_evaluations_find_every_agent_still(agent, tmp_path):
    marker = f"ticking-{tmp_path.name}"

    class Busy(Coder):
        def steps(self, idea):
            return [f"sh -c 'while sleep 0.1; do :; done' {marker} & {set_value(1 + idea)}; evaluate; kill $!"]

    states = []
    with Provider(Busy()) as server:
        commands = {"dev": f"python -S eval.py dev; sh -c 'sleep 1; :' timing-{marker[8:]}", "timed": True}
        project = project_for(agent, tmp_path, server, evaluate=commands)
        process = project.start("run", "--attempts", 2, "--parallel", 2, "--json")
        while process.poll() is None:
            listing = processes_with(marker[8:])
            if any(" sh -c sleep 1" in each for each in listing):
                states += [each[0] for each in listing if " sh -c while" in each]
            time.sleep(0.2)
        run = json.loads(process.communicate()[0])
    assert sorted(node["dev"] for node in tried(run)) == [2, 3]
    # A shell that is caught in vfork waits, as D, for its stopped child.
    assert set(states) - {"D"} == {"T"}
    assert run["spent"]["tokens"] == server.tokens


def test_an_agent_that_goes_on_is_stopped_and_its_best_round_handed_in(agent, tmp_path):
    class Endless(Coder):
        def steps(self, idea):
            return [f"{set_value(5 - step)}; evaluate" for step in range(50)]

    with Provider(Endless()) as server:
        project = project_for(agent, tmp_path, server, search={"rounds": 1, "policy": "htr"})
        run = project.run("--attempts", 1)
    assert [(node["status"], node["dev"]) for node in tried(run)] == [("merged", 5)]
    assert sum(request.role == "executor" for request in server.requests) == 4
    assert "No rounds are left" in server.sent("executor")


def test_the_budget_stops_an_agent_in_mid_attempt(agent, tmp_path):
    class Costly(Coder):
        def executor(self, request):
            reply = shell(request, set_value(5))
            reply.usage = (100_000, 100)
            return reply

    with Provider(Costly()) as server:
        run = project_for(agent, tmp_path, server).run("--tokens", 450_000)
    assert (run["stop_reason"], run["best"]["dev"]) == ("tokens", 5)
    assert 300_000 < run["spent"]["tokens"] == server.tokens <= 450_000


def test_outages_are_never_evidence(agent, tmp_path):
    class Flaky(Coder):
        faults = iter(())

        def executor(self, request):
            return next(self.faults, None) or super().executor(request)

    with Provider(script := Flaky()) as server:
        project = project_for(agent, tmp_path, server)
        script.faults = iter([error(401, f"Bad key {KEY}")])
        run = project.run("--attempts", 1, code=1)
        assert "_API_KEY, which was refused" in run["error"]
        assert not stored_anywhere(project, KEY)
        for status in (503, 400):
            script.faults = iter([error(status)] * 100)
            run = project.json("resume", code=1)
            assert f"HTTP {status}" in run["error"]
            assert not tried(run)
        script.faults = iter([error(429), error(529)])
        run = project.json("resume")
    assert [node["status"] for node in tried(run)] == ["merged"]
    assert run["spent"]["tokens"] == server.tokens


def test_an_interrupt_ends_a_paused_agent(agent, tmp_path):
    marker = f"waiting-{tmp_path.name}"

    class Slow(Coder):
        def steps(self, idea):
            return [f"echo 'import time; time.sleep(99)' > solution.py; sh -c 'evaluate; :' {marker}"]

    with Provider(Slow()) as server:
        process = project_for(agent, tmp_path, server).start("run")
        wait_for(lambda: any(each.startswith("T") for each in processes_with(marker)))
        process.send_signal(signal.SIGINT)
        assert "Traceback" not in process.communicate()[1]
    assert process.returncode == 130
    assert not processes_with(marker)


def write_at_home(project, path, text):
    file = Path(project.env["HOME"], path)
    file.parent.mkdir(exist_ok=True)
    file.write_text(text)
    return file


def log_in(agent, project):
    """Leave all that the program's own ways to log in would, and return the files."""
    token = SUBSCRIPTION_TOKENS[agent]
    project.env[TOKEN_VARIABLES[agent]] = token
    stored = {
        ".claude/.credentials.json": {"claudeAiOauth": {"accessToken": token}},
        ".claude.json": {"primaryApiKey": STORED_KEY},
        ".codex/auth.json": {"OPENAI_API_KEY": STORED_KEY, "tokens": {"access_token": token}},
    }
    return [write_at_home(project, path, json.dumps(login)) for path, login in stored.items()]


def test_a_login_is_no_key(agent, tmp_path):
    with Provider(Coder()) as server:
        project = project_for(agent, tmp_path, server)
        del project.env[f"{PROVIDERS[agent]}_API_KEY"]
        files = log_in(agent, project)
        refusal = project.refusal()
        assert "needs an API key" in refusal
        assert f"set {PROVIDERS[agent]}_API_KEY" in refusal
        # Whoever opened one of these would complain of it.
        for file in files:
            file.write_text("not JSON")
        assert project.refusal() == refusal
    assert not server.requests


def test_a_subscription_token_is_refused_in_place_of_a_key(agent, tmp_path):
    token = SUBSCRIPTION_TOKENS[agent]

    def assert_refused(variable):
        refusal = project.refusal()
        assert f"{variable} holds a subscription's token" in refusal
        assert f"set {PROVIDERS[agent]}_API_KEY" in refusal
        assert token not in refusal

    with Provider(Coder()) as server:
        project = project_for(agent, tmp_path, server)
        for variable in KEY_VARIABLES[agent]:
            project.env[variable] = f" {token}\n"
            assert_refused(variable)
            del project.env[variable]
        if agent == "claude":
            write_at_home(project, ".claude/settings.json", json.dumps({"env": {"ANTHROPIC_AUTH_TOKEN": token}}))
            assert_refused("ANTHROPIC_AUTH_TOKEN")
        project.env[TOKEN_VARIABLES[agent]] = token
        project.set_task(executor={"key_env": TOKEN_VARIABLES[agent]})
        assert_refused(TOKEN_VARIABLES[agent])
    assert not server.requests


def test_a_key_and_the_settings_are_used_and_a_login_beside_them_is_not(agent, tmp_path):
    class Looking(Coder):
        def steps(self, idea):
            return [f"env; cat {shlex.join(map(str, files))}; {set_value(5)}; evaluate"]

        def reviewer(self, request):
            return super().reviewer(request) if "could not be used" in request.raw else Reply("Looks fine.")

    gateway_key = "e30.e30.dummy-jwt-of-a-gateway"
    with Provider(Looking()) as server:
        project = project_for(agent, tmp_path, sandbox={"read": ["~"]})
        files = log_in(agent, project)
        if agent == "claude":
            env = {"ANTHROPIC_BASE_URL": server.url, "ANTHROPIC_AUTH_TOKEN": gateway_key}
            write_at_home(project, ".claude/settings.json", json.dumps({"env": env, "model": "claude-chosen"}))
        else:
            project.env["CODEX_API_KEY"] = gateway_key
            config = f'openai_base_url="{server.url}"\nmodel_reasoning_effort="high"'
            write_at_home(project, ".codex/config.toml", config)
        run = project.run("--attempts", 1)
    assert [node["status"] for node in tried(run)] == ["merged"]
    assert {request.headers["authorization"] for request in server.requests} == {f"Bearer {gateway_key}"}
    if agent == "claude":
        assert server.requests[-1].body["model"] == "claude-chosen"
    else:
        assert server.requests[-1].body["reasoning"]["effort"] == "high"
    for secret in (SUBSCRIPTION_TOKENS[agent], STORED_KEY):
        assert secret not in repr(server.requests)
        assert not stored_anywhere(project, secret)


def test_what_cannot_work_is_refused_before_anything_is_spent(agent, tmp_path):
    with Provider(Coder()) as server:
        project = project_for(agent, tmp_path, server)
        assert "too small" in project.refusal("--tokens", 100)
        (tmp_path / "empty").mkdir()
        (tmp_path / "empty/git").symlink_to(shutil.which("git"))
        project.env["PATH"] = str(tmp_path / "empty")
        assert f"There is no `{agent}` on PATH" in project.refusal()
    assert not server.requests


def test_a_budget_in_dollars_needs_a_price(agent, tmp_path):
    with Provider(Coder()) as server:
        project = project_for(agent, tmp_path, server)
        project.env |= {"ANTHROPIC_MODEL": "unlisted", "CODEX_HOME": str(tmp_path)}
        (tmp_path / "config.toml").write_text('model = "unlisted"')
        assert "no price is known for unlisted" in project.run("--usd", 5, code=1)["error"]
        assert not server.requests
        project.set_task(executor={"price": {"input": 2, "output": 2}})
        server.script.executor = lambda request: Reply("Summary: Nothing to try.")
        run = project.run("--usd", 5, "--attempts", 1)
    assert run["spent"]["usd"] == pytest.approx(server.tokens * 2e-6)
    assert server.tokens


def test_a_skill_is_in_the_brief_and_its_files_are_a_command_away(agent, tmp_path):
    class Reading(Coder):
        def steps(self, idea):
            return ["read-skill skill:widgets/oil.md", *super().steps(idea)]

    skill = {"../home/.agents/skills/widgets/SKILL.md": "OIL-THEM", "../home/.agents/skills/widgets/oil.md": "LINSEED"}
    with Provider(Reading()) as server:
        project_for(agent, tmp_path, server, skill, goal="Tune the widgets.").run("--attempts", 1)
    assert "OIL-THEM" in server.sent("coordinator") and "OIL-THEM" in server.sent("executor")
    assert "LINSEED" in server.sent("executor") and "OIL-THEM" not in server.sent("reviewer")
