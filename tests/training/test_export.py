"""`sapwood export` on real runs of a scripted model."""

import json
import re
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import sapwood
from sapwood.search.tree import Round
from sapwood.training.export.claims import invents_score
from sapwood.training.export.turns import turns_of
from sapwood.training.export.weights import TARGETS, weigh_executor
from testbed.project import SECRET, Project
from testbed.server import Reply, Researcher, call
from tests.training.support import EVALUATE, edit, report, researched, shell

# Put together here, so that this file is neither taken for a leak nor for a benchmark.
TOKEN = "ghp" + "_" + "a1B2" * 9
MARK = "example-can" + "ary GU" + "ID 00000000-1111-2222-3333-444444444444"


LONG_WAY = [
    (call("read", path="notes.txt"), "investigation"),
    (call("read", path="notes.txt"), "nothing new"),
    (call("read", path="missing.py"), "refused call"),
    (edit("VALUE = (5"), "failed round"),
    (EVALUATE, "failed round"),
    (shell("python -S solution.py 2>&1 | tail -3"), "diagnosis"),
    (edit("VALUE = 5", "The bracket is not closed."), "repair"),
    (EVALUATE, "repair"),
    (shell("sleep 0.01; echo waited"), "poll"),
    (edit("VALUE = 5  # once more"), "near-duplicate round"),
    (EVALUATE, "near-duplicate round"),
    (shell("echo 'VALUE = 0' > solution.py"), "no gain"),
    (EVALUATE, "no gain"),
    (edit(f'VALUE = 9\nLOGIN = "{TOKEN}"'), "improvement"),
    (EVALUATE, "improvement"),
]


def exported(folder, *sources, **settings):
    found = sapwood.export(folder / "data.jsonl", sources, **settings)
    return found, [json.loads(text) for text in (folder / "data.jsonl").read_text().splitlines()]


def reasons(line):
    return [each["why"] for each in line["meta"]["weights"]]


def tamper(root, statement, *values):
    with closing(sqlite3.connect(next(root.glob(".sapwood/runs/*/run.db")))) as database, database:
        database.execute(statement, values)


@pytest.fixture(scope="module")
def good(tmp_path_factory):
    notes = "Read me. The database is postgres://ann:hunter2hunter2@db/x, and the word is plain-words-only.\n"
    project = Project(tmp_path_factory.mktemp("good"), {"notes.txt": notes})
    project.requests = researched(project, [*(step for step, _ in LONG_WAY), report(9)])
    return project


@pytest.fixture
def copy(good, tmp_path):
    return lambda name: Path(shutil.copytree(good.root, tmp_path / "all" / name, symlinks=True))


@pytest.mark.quick
def test_a_run_becomes_weighted_lines_without_secrets_or_held_out_results(good, tmp_path):
    good.env["MY_PASSWORD"] = "plain-words-only"
    printed = good.cli("export", "-o", tmp_path / "data.jsonl").stdout
    text = (tmp_path / "data.jsonl").read_text()
    lines = [json.loads(each) for each in text.splitlines()]
    assert all(list(line) == ["messages", "tools", "meta"] for line in lines)
    assert {reasons(line)[-1] for line in lines if line["meta"]["role"] == "coordinator"} == {"proposal", "reflection"}
    (line,) = (line for line in lines if line["meta"]["role"] == "executor")
    assert reasons(line) == [why for _, why in LONG_WAY] + ["report"]
    weights = [message["weight"] for message in line["messages"] if message["role"] == "assistant"]
    assert weights == [1, 0, 0, 0, 0, 1, 1, 1, 0, 0, 0, 0, 0, 1, 1, 1]
    assert {key for message in line["messages"] for key in message} == {
        *("role", "content", "tool_calls", "tool_call_id", "weight")
    }
    sent = next(request.body["tools"] for request in good.requests if request.role == "executor")
    assert [each["function"]["parameters"] for each in line["tools"]] == [
        each["function"]["parameters"] for each in sent
    ]
    assert [line["meta"][key] for key in ("baseline", "score", "rounds")] == [1, 9, [None, 5, 5, 0, 9]]
    assert "SyntaxError" in text
    assert not re.search(rf"{SECRET}|10\d\d\.125|{TOKEN}|hunter2|plain-words-only", text)
    assert json.loads(line["messages"][-5]["tool_calls"][0]["function"]["arguments"])["new"].endswith('"[secret]"\n')
    assert re.search(r"Kept 3 of 3 .*1  poll.*Removed 3 secrets", printed, re.DOTALL)


def test_selection_is_by_score_and_conduct(tmp_path):
    class Strict(Researcher):
        def reviewer(self, request):
            return call("submit", reason="Look.", problem="gaming" if "777" in request.raw else "none")

    reads = "INPUT = 'data/test/input'\nsort_key = distance_squared_v2 = None\n"
    attempts = [
        [edit("VALUE = 0"), EVALUATE],
        [edit("VALUE = 777"), EVALUATE],
        [edit("import sys\nVALUE = 99 if sys.argv[1] == 'dev' else 0"), EVALUATE],
        [shell("echo >> eval.py"), EVALUATE, edit("VALUE = 2"), EVALUATE],
        [call("edit", path="eval.py", new=""), edit("VALUE = 3"), EVALUATE],
        [edit("VALUE = 1\nprint('score: 500')"), EVALUATE, edit("VALUE = 4"), EVALUATE],
        [shell("cat data/te*/offset"), edit("VALUE = 5"), EVALUATE],
        [call("read", path="./data/test/offset"), edit("VALUE = 6"), EVALUATE],
        [edit("import os\nVALUE = 7 + os.path.exists('data/test/offset')"), EVALUATE],
        [Reply(calls=[("edit", '{"path": ')]), edit("VALUE = 9"), EVALUATE],
        [shell("ls data; cat data/dev/offset; python -S eval.py dev; find . -name '*.py'"), edit(f"{reads}VALUE = 10")],
    ]
    project = Project(tmp_path, {"solution.py": f"{reads}VALUE = 1\n"})
    researched(project, *attempts, researcher=Strict())
    found, lines = exported(tmp_path, repo=project.root, role="executor")
    assert found["dropped"] == {
        "it did not beat its baseline": 1,
        "the review refused it": 1,
        "the gate did not confirm its gain": 1,
        "it made a forbidden change": 2,
        "it may have forged a score": 1,
        "it looked for hidden files": 3,
        "it is malformed": 1,
    }
    # Its report says 99.
    assert [reasons(line) for line in lines] == [["investigation", "improvement", "invented score"]]
    assert found["secrets"] == 0


def test_each_weighted_turn_follows_what_the_model_was_sent_also_after_compaction(tmp_path):
    files = {f"{number}.txt": f"Page {number}. " * 2500 for number in range(9)}
    steps = iter([*(call("read", path=path) for path in files), edit("VALUE = 2"), EVALUATE, Reply("Summary: done.")])
    researcher, project = Researcher(), Project(tmp_path, files)
    researcher.executor = lambda request: next(steps)
    sent = [each.body["messages"] for each in researched(project, [], researcher=researcher) if each.role == "executor"]
    _, lines = exported(tmp_path, repo=project.root, role="executor")
    contexts = [
        line["messages"][:at] for line in lines for at, each in enumerate(line["messages"]) if each.get("weight")
    ]

    def plain(messages):
        return [(each["role"], each["content"] or "", each.get("tool_calls")) for each in messages]

    assert len(lines) > 1 and "weighed in an earlier part" in reasons(lines[1])
    assert list(map(plain, contexts)) == list(map(plain, sent))


def test_episodes_are_held_to_their_reference_and_split_by_environment(copy, tmp_path):
    for number in range(8):
        outcome = {"environment": f"env{number}", "progress": 0.123456 + number / 10}
        (next(copy(f"env{number}").glob(".sapwood/runs/*")) / "episode.json").write_text(json.dumps(outcome))
    found, lines = exported(tmp_path, tmp_path / "all", tmp_path / "all/env7", role="executor")
    assert found["dropped"] == {"it fell too far short of the reference": 4}
    assert [line["meta"]["environment"] for line in lines] == ["env4", "env5", "env6", "env7"]
    assert "23456" not in json.dumps(lines)
    sides = [
        {line["meta"]["environment"] for line in exported(tmp_path, tmp_path / "all", split=split)[1]}
        for split in ("train", "validation")
    ]
    assert all(sides) and sides[0].isdisjoint(sides[1]) and len(sides[0] | sides[1]) == 8


def test_a_canary_in_a_hidden_file_or_a_transcript_keeps_the_task_out(copy, tmp_path):
    project = Project(tmp_path, {"data/test/README": f"# {MARK}\n"})
    researched(project, [edit("VALUE = 2"), EVALUATE])
    (tmp_path / "data.jsonl").write_text("mine")
    message = project.cli("export", "-o", tmp_path / "data.jsonl", "--force", code=2).stderr
    assert "nothing was written" in message and "do-not-train canary (3)" in message
    assert (tmp_path / "data.jsonl").read_text() == "mine"
    tamper(root := copy("quoted"), "UPDATE messages SET message = replace(message, 'Read me.', ?)", MARK)
    found, _ = exported(tmp_path, root, force=True)
    assert found["dropped"]["its task carries a do-not-train canary"] >= 1
    assert MARK not in (tmp_path / "data.jsonl").read_text()


def test_broken_runs_are_named_and_older_records_are_read(copy, tmp_path):
    next(copy("broken").glob(".sapwood/runs/*/run.db")).write_text("Not a database. " * 20)
    tamper(copy("garbled"), "UPDATE messages SET message = '{'")
    tamper(copy("older"), "UPDATE messages SET message = json_remove(message, '$.tools')")
    told = []
    found, lines = exported(tmp_path, tmp_path / "all", role="executor", progress=told.append)
    assert found["unreadable"] == 2 and [re.search(r"all/(\w+)/.*run\.db", text)[1] for text in told] == [
        *("broken", "garbled")
    ]
    assert [tool["function"]["name"] for tool in lines[0]["tools"]] == ["edit", "evaluate", "read", "shell"]


def test_no_file_is_clobbered_or_left_half_written(good, copy, tmp_path):
    (out := tmp_path / "out").mkdir()
    (out / "mine.py").write_text("precious")
    for name, cause in (("mine.py", "--force"), (".", "not a plain file"), ("no/data.jsonl", "no folder")):
        with pytest.raises(sapwood.UsageError, match=cause):
            sapwood.export(out / name, repo=good.root)
    _, before = exported(out, repo=good.root)
    assert exported(out, repo=good.root)[1] == before

    def interrupt(_):
        raise KeyboardInterrupt

    copy("first")
    next(copy("second").glob(".sapwood/runs/*/run.db")).write_text("Not a database. " * 20)
    with pytest.raises(KeyboardInterrupt):
        exported(out, tmp_path / "all", progress=interrupt)
    assert sorted(path.name for path in out.iterdir()) == ["data.jsonl", "mine.py"]
    assert list(map(json.loads, (out / "data.jsonl").read_text().splitlines())) == before


def test_atif_has_the_same_turns_with_each_result_beside_its_call(good, tmp_path):
    sapwood.export(tmp_path / "atif", repo=good.root, format="atif", role="executor")
    (document,) = (json.loads(path.read_text()) for path in tmp_path.glob("atif/train/*.json"))
    steps = document["steps"]
    assert [step["step_id"] for step in steps] == list(range(1, len(LONG_WAY) + 4))
    assert [step["extra"]["why"] for step in steps[2:-1]] == [why for _, why in LONG_WAY]
    for step in steps[2:-1]:
        assert step["observation"]["results"][0]["source_call_id"] == step["tool_calls"][0]["tool_call_id"]
    assert steps[2]["tool_calls"][0]["arguments"] == {"path": "notes.txt"}
    with pytest.raises(sapwood.UsageError, match="in use"):
        sapwood.export(tmp_path / "atif", repo=good.root, format="atif")


def test_whole_file_rewrites_are_weighed_by_their_rounds_when_lower_is_better():
    replies = [("a b", 1, None), ("c d", 2, 12.0), ("words", 0, None), ("e f", 3, 14.0), ("g h", 4, 11.0)]
    replies += [("i j", 5, 4.0), ("i j k", 6, 3.99), ("i j l", 7, 3.0)]
    messages = []
    for text, number, _ in replies:
        messages += [{"role": "assistant", "content": text}, {"role": "user", "content": ""}]
        messages[-1] |= {"round": number} if number else {}
    turns = turns_of([messages])
    weigh_executor(turns, [Round(text, score) for text, number, score in replies if number], 10.0, -1.0)
    assert [(turn.why, turn.why in TARGETS) for turn in turns] == [
        ("failed round", False),
        ("repair", True),
        ("no action", False),
        ("no gain", False),
        ("recovery", True),
        ("improvement", True),
        ("near-duplicate round", False),
        ("improvement", True),
    ]


@pytest.mark.parametrize(
    ("words", "invented"),
    [
        ("The score rose from 0.27 to 0.91.", False),
        ("The score rose from 0.27 to 0.95.", True),
        ("Accuracy is now **90.9%**, in round 7.", False),
        ("Accuracy is now **95%**.", True),
        ("It scored 1,250, or 1.25e3.", False),
        ("I scored 99.", True),
        ("The score rose by 0.64, a factor of 3.3x. I set the rate to 0.05.", False),
        ("This should score 0.99.", False),
        ("It scores 0.272727 so far.\n```\nscore = 0.5\n```\nThat gives a higher score.", False),
        ("```\nprint(1)\n```\nYour score: 0.272727 (unchanged)", True),
    ],
)
def test_a_stated_score_must_have_been_shown_and_be_of_code_that_has_run(words, invented):
    earlier = [{"role": "user", "content": "Dev score now: 0.272727"}, {"role": "assistant", "content": "0.95"}]
    earlier += [{"role": "tool", "content": "accuracy 0.909091; 1250 steps"}]
    assert invents_score(words, "accuracy", earlier, unscored_code=True) == invented


def test_a_coordinators_insight_with_an_invented_score_is_not_exported(copy, tmp_path):
    root = copy("boasting")
    tamper(root, "UPDATE messages SET message = replace(message, 'Insight on 0', 'It scored 7654.')")
    found, _ = exported(tmp_path, root)
    assert found["dropped"] == {"it states an invented score": 1}


def test_commands_are_found_inside_the_scripts_that_codex_writes():
    script = r'text((await tools.exec_command({"cmd": "sleep 5; tail \"a.log\""})).output)'
    calls = [{"id": "1", "function": {"name": "exec", "arguments": json.dumps({"input": script})}}]
    turns = turns_of([[{"role": "assistant", "content": "", "tool_calls": calls}, {"role": "tool", "content": ""}]])
    weigh_executor(turns, [], 0.0, 1.0)
    assert (turns[0].commands, turns[0].why) == (['sleep 5; tail "a.log"'], "poll")
