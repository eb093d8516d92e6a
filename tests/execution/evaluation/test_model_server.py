"""`[evaluate.server]`: evaluations reach one model server, through a relay that holds the key and counts tokens."""

import asyncio
import json
import socket
import time
from contextlib import nullcontext

import httpx2
import openai
import pytest

from sapwood.errors import OutageError
from sapwood.execution.evaluation.model_server import ModelServerAccess
from sapwood.execution.sandbox import Outcome
from sapwood.search.budget import Spend
from sapwood.task.schema import Server as Settings
from testbed.project import BACKENDS, set_value, statuses, write_solution
from testbed.server import Reply, Server, error
from tests.execution.evaluation.support import EVALUATOR, KEY, served, seven

HELLO = [{"role": "user", "content": "Hello"}]


@pytest.mark.parametrize("backend", BACKENDS)
def test_evaluations_reach_the_server_through_the_relay_alone_and_are_charged(tmp_path, backend):
    with Server(seven) as server:
        sealed = f"""import os, socket
assert {KEY[::-1]!r}[::-1] not in str(os.environ) and "sk-other" not in str(os.environ)
try:
    socket.create_connection(("127.0.0.1", {server.url.rpartition(":")[2]}))
except OSError:
    pass
else:
    raise SystemExit("reached it directly")
"""
        project = served(tmp_path, server.url, [set_value(3)], sealed + EVALUATOR, sandbox={"backend": backend})
        run = project.run()
    assert (run["baseline"]["test"], run["best"]["test"]) == (7, 21)
    seen = {(each.path, each.body["model"], each.headers["authorization"]) for each in server.requests}
    assert seen == {("/v1/chat/completions", "small", f"Bearer {KEY}")}
    spent = project.json("status")["spent"]
    assert spent["tokens"] == spent["by_role"]["evaluator"]["tokens"] == server.tokens == 100 * spent["evaluations"]
    assert spent["usd"] == pytest.approx(server.tokens / 1e5)


def test_eval_doctor_and_env_check_use_it_and_the_environment_overrides_it(tmp_path):
    with Server(seven) as server, Server(seven) as unused:
        project = served(tmp_path, unused.url, files={"reference": "best"}, evaluate={"check": "python -S eval.py"})
        project.write({"best/solution.py": "VALUE = 2\n"})
        project.env |= {"SAPWOOD_SERVER_URL": f"{server.url}/v1/", "SAPWOOD_SERVER_MODEL": "other"}
        assert project.json("eval")["dev"] == 7
        assert "dev 7" in str(project.json("doctor"))
        assert "14" in project.cli("env", "check", ".").stdout
    assert not unused.requests
    assert {(each.body["model"], each.body["messages"][0]["content"]) for each in server.requests} == {("other",) * 2}


def test_a_server_that_is_down_or_a_missing_key_or_price_is_named_at_the_start(tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        project = served(tmp_path, f"http://127.0.0.1:{closed.getsockname()[1]}")
        assert "model server, small at http://127.0.0.1" in project.cli("eval", code=1).stderr
    del project.env["MINE"]
    assert "MINE, which holds no API key" in project.refusal()
    project.env["SAPWOOD_SERVER_MODEL"] = "other"
    assert "evaluate.server has no price" in project.refusal("--usd", 1, "--agent", "tune")


def test_an_outage_fails_no_hypothesis_and_the_run_resumes_at_a_new_address(tmp_path):
    with Server(lambda request: seven(request) if len(server.requests) < 5 else error(401, f"Bad {KEY}")) as server:
        project = served(tmp_path, server.url, [set_value(3)])
        run = project.run(code=1)
    assert "refused the key. Check MINE" in run["error"]
    assert KEY not in json.dumps(run)
    assert statuses(run) == ["pending"]
    with Server(seven) as moved:
        project.env |= {"SAPWOOD_SERVER_URL": f"{moved.url}/v1", "SAPWOOD_SERVER_MODEL": "other"}
        assert project.json("resume")["best"]["test"] == 21
    assert {each.body["model"] for each in moved.requests} == {"small"}


def test_a_candidate_that_never_stops_asking_is_stopped_with_room_for_the_final_measurement(tmp_path):
    greedy = write_solution("import __main__\nwhile True:\n    __main__.ask()")
    with Server(seven) as server:
        project = served(tmp_path, server.url, [set_value(3), greedy], search={"policy": "linear"})
        assert "used up budget.tokens" in project.refusal("--tokens", 150)
        server.tokens = 0
        run = project.run("--tokens", 3000)
    assert (run["stop_reason"], run["gain"]["value"], statuses(run)) == ("tokens", 14, ["merged", "pending"])
    assert 2500 <= server.tokens == run["spent"]["tokens"] <= 3000


def through_relay(script, calls, stopped=None):
    """What `calls` returns, given OpenAI's own client, then the requests that the server got, and their cost."""
    spent, found = Spend(), []

    async def command(env, port):
        options = {"base_url": env["OPENAI_BASE_URL"], "api_key": env["OPENAI_API_KEY"], "max_retries": 0}
        async with openai.AsyncOpenAI(**options) as client:
            try:
                found.append(await calls(client))
            except openai.APIError as refusal:
                found.append(refusal)
        return Outcome(0, b"", b"", 0, stopped)

    with Server(script) as server:
        relay = ModelServerAccess(
            Settings(base_url=f"{server.url}/v1", model="small"), spent.add, nullcontext, known_up=True
        )
        asyncio.run(relay.run(command, {}))
    return found[0], server.requests, spent


def chat(**more):
    return lambda client: client.chat.completions.create(model="any", messages=HELLO, **more)


@pytest.mark.parametrize(
    ("calls", "status"),
    [
        (lambda client: client.files.list(), 404),
        (lambda client: client.with_options(api_key="wrong").models.list(), 403),
        (lambda client: client.responses.create(model="any", input="Hi", tools=[{"type": "web_search"}]), 400),
        (lambda client: client.post("/completions", body=[1], cast_to=httpx2.Response), 400),
        (chat(web_search_options={}), 400),
        (chat(extra_body={"models": ["dearer"]}), 400),
    ],
)
def test_only_inference_is_passed_on(calls, status):
    refusal, requests, _ = through_relay(seven, calls)
    assert (refusal.status_code, requests) == (status, [])


@pytest.mark.parametrize("wants_usage", [False, True])
def test_a_stream_is_counted_and_arrives_as_it_was_asked_for(wants_usage):
    def stream(request):
        usage = {"prompt_tokens": 30, "completion_tokens": 3, "prompt_tokens_details": {"cached_tokens": 20}}
        chunks = [{"choices": [{"delta": {"content": "7"}}], "usage": None}]
        chunks += [{"choices": [], "usage": usage}] * request.body["stream_options"]["include_usage"]
        return Reply(raw="".join(f"data: {json.dumps(each)}\n\n" for each in chunks) + "data: [DONE]\n\n")

    async def calls(client):
        chunks = await chat(stream=True, stream_options={"include_usage": wants_usage})(client)
        return [len(chunk.choices) async for chunk in chunks]

    choices, _, spent = through_relay(stream, calls)
    assert choices == [1] + [0] * wants_usage
    assert (spent.tokens, spent.cached_tokens, spent.estimated_tokens, spent.dollars) == (33, 20, 0, None)


def test_responses_are_counted_and_a_reply_without_usage_is_estimated():
    assert through_relay(seven, lambda client: client.responses.create(model="any", input="Hi"))[2].tokens == 100
    spent = through_relay(lambda _: Reply("x" * 350, usage=False), chat())[2]
    assert (spent.output_tokens, spent.estimated_tokens) == (100, spent.tokens)


def test_a_passing_fault_is_waited_out_unless_that_costs_the_command_its_time():
    def flaky():
        replies = iter([error(429), error(503), error(200), seven(None)])
        return lambda _: next(replies)

    reply, requests, spent = through_relay(flaky(), chat())
    assert (reply.choices[0].message.content, spent.tokens) == ("7", 100)
    assert "authorization" not in requests[0].headers
    with pytest.raises(OutageError, match="waiting too long"):
        through_relay(flaky(), chat(), stopped="ran out of time")


@pytest.mark.parametrize("status", [400, 403, 404, 429, 500, 503])
def test_a_server_that_fails_every_request_is_an_outage(status):
    with pytest.raises(OutageError, match=f"HTTP {status}"):
        through_relay(lambda _: error(status), chat())


@pytest.mark.parametrize(("status", "tries"), [(400, 1), (500, 7), (501, 1)])
def test_a_request_that_alone_is_rejected_is_the_commands_own_problem(status, tries):
    refusal, requests, _ = through_relay(lambda each: error(status) if "Hello" in each.raw else seven(each), chat())
    assert (refusal.status_code, sum("Hello" in each.raw for each in requests)) == (status, tries)


def test_a_server_of_embeddings_alone_can_reject_one_request():
    def embeddings(request):
        fine = request.path == "/v1/embeddings" and "Hello" not in request.raw
        return Reply(raw='{"data": []}') if fine else error(400)

    assert (
        through_relay(embeddings, lambda client: client.embeddings.create(model="any", input="Hello"))[0].status_code
        == 400
    )


def test_room_is_kept_to_measure_a_winner_that_asks_more_than_the_baseline(tmp_path):
    def asking(value, times):
        return write_solution(f"import __main__\nVALUE = {value}\nfor _ in range({times}):\n    __main__.ask()")

    with Server(seven) as server:
        ideas = [asking(5, 9), *(asking(-number, 2) for number in range(20))]
        run = served(tmp_path, server.url, ideas, search={"policy": "linear"}).run("--tokens", 9000)
    assert run["gain"]["value"] == 28 and server.tokens <= 9000


def test_a_silent_server_is_an_outage_though_the_command_gave_up_and_went_on(monkeypatch):
    monkeypatch.setattr("sapwood.execution.evaluation.model_server.GREETING_SECONDS", 0.2)
    with pytest.raises(OutageError, match="silent"):
        through_relay(lambda request: time.sleep(3) or seven(request), chat(timeout=0.5))


def test_a_resume_on_changed_files_with_the_budget_spent_still_ends_with_a_result(tmp_path):
    with Server(seven) as server:
        project = served(tmp_path, server.url, [set_value(value) for value in range(2, 20)])
        project.write({".gitignore": "*.log\n"})
        first = project.run("--tokens", 3_000)
        project.write({"notes.log": "New."})
        run = project.json("resume")
    assert (run["state"], run["stop_reason"], run["gain"]["value"]) == ("finished", "tokens", first["gain"]["value"])
