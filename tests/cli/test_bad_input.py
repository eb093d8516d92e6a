"""Bad input gets one clear message, with exit code 2, before anything is spent."""

import json
import shutil

import pytest

from testbed.project import Project, set_value

SERVER = ["--model", "m", "--base-url", "http://127.0.0.1:9/v1"]


@pytest.mark.parametrize(
    ("task", "said"),
    [
        ({"budget": {"atempts": 3}}, ["budget.atempts", "did you mean 'budget.attempts'"]),
        ({"direction": None}, ["direction is missing", "never guessed"]),
        ({"files": {"hide": ["data/tset"]}}, ["data/tset", "matches nothing"]),
        ({"files": {"protect": ["evl.py"]}}, ["evl.py", "matches nothing"]),
        ({"files": {"edit": ["solutoin.py"]}}, ["no file to edit"]),
        ({"evaluate": {"dev": "echo first; echo last words >&2; exit 7"}}, ["code 7", "last words"]),
        ({"evaluate": {"test": "echo held-out broke; exit 1"}}, ["test command", "held-out broke"]),
        ({"evaluate": {"check": "exit 1"}}, ["check command"]),
        ({"evaluate": {"dev": "echo 'loss: 1'; echo 'acc=2'"}}, ["no value for 'score'", "loss, acc"]),
        ({"evaluate": {"dev": "echo 'score: 1' >&2"}}, ["standard error"]),
        ({"evaluate": {"dev": "echo 'score: 1,234'"}}, ["1,234", "more than one way"]),
        ({"evaluate": {"dev": "sleep 60", "timeout": 0.5}}, ["timed out", "evaluate.timeout"]),
        ({"evaluate": {"dev": "cat data/test/offset"}}, ["files.hide"]),
        ({"evaluate": {"dev": "sleep 2; echo 1"}, "budget": {"time": "6s"}}, ["too small for one attempt"]),
        ({"budget": {"attempts": 0}}, ["budget.attempts", "greater than 0"]),
        ({"budget": {"usd": 5}}, ["no price is known", "price ="]),
        ({"search": {"policy": "mtcs"}}, ["mtcs", "mcts"]),
        ({"sandbox": {"read": ["~/nowhere"]}}, ["~/nowhere"]),
    ],
)
def test_a_bad_task(tmp_path, task, said):
    message = Project(tmp_path, ideas=[set_value(2)], **task).refusal()
    assert all(words in message for words in said), message


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ([], ["--model anthropic:NAME", "--model local", "--agent tune"]),
        (["--model", "anthropic:claude-sonnet-4-5"], ["ANTHROPIC_API_KEY is not set"]),
        (["--model", "gpt-5"], ["openai:NAME", "--base-url"]),
        ([*SERVER, "--tokens", 100], ["too small for one attempt"]),
        ([*SERVER, "--usd", 1], ["no price is known"]),
        (["--agent", "tune", "--time", "soon"], ["budget.time", '"10m"']),
        (["--agent", "tune", "--task", "absent.toml"], ["no task file", "absent.toml"]),
        (["--atempts", 3], ["--attempts"]),
    ],
)
def test_bad_flags(tmp_path, flags, said):
    message = Project(tmp_path).refusal(*flags)
    assert all(words in message for words in said), message


@pytest.mark.quick
def test_no_git_repository(tmp_path):
    project = Project(tmp_path)
    shutil.rmtree(project.root / ".git")
    done = project.cli("run", "--agent", "tune", "--json", code=2)
    assert "git init" in done.stderr and "git init" in json.loads(done.stdout)["error"]
    assert not (project.root / ".sapwood").exists()
    assert "no run" in project.cli("status", code=2).stderr


def test_the_message_names_the_setting_when_the_sandbox_is_the_cause(tmp_path):
    project = Project(tmp_path, ideas=[])
    project.env["DATA_TOKEN"] = "some-value"
    (tmp_path / "home/data").mkdir()
    (tmp_path / "home/data/score").write_text("3\n")
    for dev, setting in (
        ("python -S -c 'import os; print(len(os.environ[\"DATA_TOKEN\"]))'", 'env = ["DATA_TOKEN"]'),
        (f"cat {tmp_path}/home/data/score", f'read = ["{tmp_path}/home/data"]'),
        ("cat ~/data/score", f'read = ["{tmp_path}/home/data"]'),
        ("python -S -c 'import socket; socket.create_connection((\"127.0.0.1\", 9))'", "network = true"),
    ):
        project.set_task(evaluate={"dev": dev})
        assert setting in project.refusal()
    project.set_task(evaluate={"dev": "cat ~/data/score"}, sandbox={"read": ["~/data"]})
    assert project.json("eval")["dev"] == 3


@pytest.mark.parametrize("role", ["coordinator", "executor"])
def test_an_agent_that_cannot_start_is_no_evidence(tmp_path, role):
    project = Project(tmp_path, ideas=[set_value(2)], **{role: {"command": "no-such-program"}})
    run = project.run(code=1)
    assert "no-such-program" in run["error"]
    assert {node["status"] for node in run["nodes"][1:]} <= {"pending"}
