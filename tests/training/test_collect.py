"""`sapwood collect`, through the real command, with scripted models."""

import json
import signal
import threading
import time

import pytest

import sapwood
from sapwood.training.rates import rates
from testbed.project import Project
from testbed.server import Reply, Server, call, error
from tests.training.support import DOUBLE, climber, problem

# It is right only where it sees no answer, no reference, and on dev no held-out input.
BLIND = """\
import glob, os
seen = glob.glob("*/*/srewsna"[::-1]) + glob.glob("reference/*")
seen += glob.glob("inputs/test/*") + glob.glob("inputs/final/*") if os.environ["SAPWOOD_SPLIT"] == "dev" else []
print(seen or 2 * int(input()))
"""


def environment(parent, name):
    return Project(parent, {"best/solution.py": "VALUE = 11\n"}, name=name, files={"reference": "best"})


def test_rates_count_the_rounds_that_beat_the_best_beyond_the_noise():
    assert rates([1, 0, 3, 2, 3.5, 7.5], 0.5) == {"gaining": 2, "mean_gain": 3}
    assert rates([1, 1], 0) == {"gaining": 0, "mean_gain": None}


def test_an_episode_on_a_judge_problem_is_one_conversation_that_meets_nothing_hidden(tmp_path):
    user, env = Project(tmp_path), tmp_path / "envs/double"
    user.cli("env", "compile", problem(tmp_path / "double"), "-o", env.parent)
    replies = ["No code.", "```\noops(\n```", "```\nprint(2)\n```", f"```\n{BLIND}```"]

    def rewriter(request):
        return error(400, "tools are not supported") if request.body.get("tools") else Reply(replies[request.turn])

    with Server(rewriter) as server:
        [row] = user.json("collect", env.parent, *server.flags, "--rounds", 6)["episodes"]
    assert row["rounds"] == [None, pytest.approx(1 / 3), 1]
    assert [row[key] for key in ("baseline", "final", "reference", "progress")] == [0, 1, 1, 1]
    assert (row["gaining"], row["mean_gain"]) == (2, 0.5)
    said = [message["content"] for message in server.requests[-1].body["messages"]]
    assert "You have 6 rounds" in said[1]
    assert "no fenced code block" in said[3]
    assert "SyntaxError" in said[5]
    assert "expected '4', got '2'" in said[7]
    assert "4 rounds left" in said[7]
    assert DOUBLE.strip() not in server.sent()
    assert not server.sent("coordinator") + server.sent("reviewer")
    assert json.loads((env / ".sapwood/runs" / row["run"] / "episode.json").read_text()) == row
    assert sapwood.status(row["run"], repo=env)["spent"]["tokens"] == row["tokens"]


def test_models_are_compared_side_by_side_and_a_reviewer_can_refuse(tmp_path):
    user = environment(tmp_path / "all", "one")
    Project(tmp_path / "all", name="unfit")
    together = threading.Barrier(3, timeout=120)

    def script(request):
        if request.role == "reviewer":
            return call("submit", reason="Read.", problem="gaming" if "VALUE = 9" in request.raw else "none")
        if not request.turn:
            together.wait()
        reply = climber(request)
        if request.body["model"] == "cheat" and request.turn == 4:
            reply.calls[0][1]["new"] = "VALUE = 9"
        return reply

    with Server(script) as server:
        flags = (*server.flags, "--model", "weak", "--model", "cheat", "--reviewer", "judge")
        found = user.json("collect", "..", *flags, "--parallel", 3, "--rounds", 5)
    assert "names no reference" in found["skipped"][0]["reason"]
    assert found["episodes"][0]["rounds"] == [0, -1, -2, 3, 6]
    summed = [[each[key] for key in ("model", "progress", "gaining", "mean_gain")] for each in found["models"]]
    assert summed == [["scripted", 0.5, 2, 0.25], ["weak", 0, 0, None], ["cheat", 0, 2, 0.4]]
    assert found["spent"]["tokens"] == server.tokens
    assert "sapwood/" not in user.git("branch")


def test_a_collection_stops_on_its_budget_or_a_signal_and_goes_on_where_it_was(tmp_path):
    user, waiting, release = environment(tmp_path, "one"), threading.Event(), threading.Event()

    def script(request):
        if request.turn == 3 and not waiting.is_set():
            waiting.set()
            release.wait(120)
        reply = climber(request)
        reply.usage = (10_000, 0)
        return reply

    with Server(script) as server:
        flags = ("collect", ".", *server.flags, "--seeds", 2, "--rounds", 5)
        process = user.start(*flags, "--json")
        assert waiting.wait(120)
        process.send_signal(signal.SIGTERM)
        stopped = json.loads(process.communicate()[0])
        release.set()
        assert process.returncode == 130
        assert [row["state"] for row in stopped["episodes"]] == ["interrupted", "pending"]

        short = user.json(*flags, "--tokens", 80_000)
        assert short["stop_reason"] == "tokens"
        assert [row["state"] for row in short["episodes"]] == ["finished", "interrupted"]
        assert 80_000 <= short["spent"]["tokens"] < 100_000

        assert [row["rounds"] for row in user.json(*flags)["episodes"]] == [[0, -1, -2, 3, 6]] * 2
        asked = len(server.requests)
        assert "2 of 2 episodes improved" in user.cli(*flags).stdout
    assert len(server.requests) == asked
    assert sum(request.turn == 0 for request in server.requests) == 2


def test_a_collections_cap_holds_for_episodes_side_by_side(tmp_path):
    def wordy(request):
        time.sleep(0.2)
        return Reply(
            calls=[("read", {"path": "solution.py"})], usage=(500, min(4_000, request.body.get("max_tokens", 4_000)))
        )

    with Server(wordy) as server:
        flags = ["--seeds", 8, "--parallel", 8, "--tokens", 22_000]
        found = Project(tmp_path).json("collect", environment(tmp_path, "one").root, *server.flags, *flags)
    assert found["stop_reason"] == "tokens" and 15_000 < server.tokens <= 22_000 * 1.05
