"""Which files of a Harbor task may be edited: never its scoring harness."""

import pytest

import sapwood
from sapwood.engine.project import find_project
from sapwood.task.hiding import hidden_by_tasks
from testbed.project import statuses
from tests.task.formats.support import foreign, needs_mounts, with_ideas

REWARD = "/logs/verifier/reward.txt"
DOCKERFILE = "FROM python:3.12-slim\nWORKDIR /app\nCOPY . /app/\n"
# main.py and tally.py are the harness. No name gives either away, so only a rule that is read tells work.py apart.
TASK = {
    "task.toml": "",
    "instruction.md": "Lower the cost.\n",
    "environment/Dockerfile": DOCKERFILE,
    "environment/work.py": "COST = 10\n",
    "environment/tally.py": "SCALE = 1\n",
    "environment/main.py": "import tally, work\nprint(tally.SCALE / work.COST)\n",
    "tests/test.sh": f"#!/bin/sh\npython3 -B /app/main.py > {REWARD}\n",
}
ASKS = None


def editable(tmp_path, instruction, files=None, new=()):
    """Of the environment's files and those in `new`. The wordings are too many to start the command for each."""
    project = foreign(tmp_path, TASK | {"instruction.md": instruction} | (files or {}))
    try:
        rules = find_project(project.root, None, {}).rules()
    except sapwood.UsageError as error:
        assert "sapwood init --edit FILE" in str(error)
        return ASKS
    paths = [*project.git("ls-files").splitlines(), *(f"environment/{name}" for name in new)]
    return " ".join(sorted(path.removeprefix("environment/") for path in paths if rules.editable(path)))


@pytest.mark.parametrize(
    "rule",
    [
        "- Edit `/app/work.py` **only**.",
        "**Edit `work.py` only.**",
        "Edit **`work.py`** _only_",
        "__Only__ modify *work.py*.",
        "You may **ONLY** change ./work.py; main.py prints the score.",
        "Edit only the\r\nfile [`work.py`](work.py).\r\n",
        "> Edit <code>work.py</code> <b>only</b>!",
        "Only edit the constant `COST` in 'work.py'.",
        "Only `work.py` may be modified.",
        "`work.py` is the only file you are allowed to touch.",
        "The only editable file is `environment/work.py`.",
        "Your changes must be confined to work.py.",
        "Change `work.py` and nothing else.",
        "Do not modify anything except `work.py`.",
        "Don’t edit any file other than work.py.",
        "Everything but `work.py` is read-only.",
        "Edit only `work.py`, not `main.py`.",
        "Edit only `work.py`, `main.py` scores it.",
        "Edit only `work.py` and `main.py` will score it.",
        "Edit only `work.py` (the rest is read-only).",
        "Edit only `work.py`, which `main.py` imports.",
        "Do not touch `main.py`, edit only `work.py`.",
        "Edit `work.py` only. Do not rename anything in `work.py`. Do not change the constants in `work.py`.",
        "Everything in `/app` is read-only. Edit only `work.py`.",
        "Editable: work.py\nRead-only: main.py, tally.py",
        "**Editable file:** `work.py`, **read-only:** `main.py`",
        "You may edit these files:\n\n- `work.py`\n\nFor reference:\n\n- `main.py`",
        "You may edit:\n- `work.py`\nYou may not edit:\n- `main.py`",
        "Editable files:\n- work.py\nHarness:\n- main.py",
        "After reading `main.py`, `work.py` is the only file you may edit.",
        "Edit only `work.py` and `main.py`'s output is scored.",
        "You can edit ``work.py``, but not `main.py`.",
        "Do not modify `main.py` or `tally.py`.",
        "Edit only the following:\n1. work.py - the cost\n2. main.py (read-only)",
        "## Files you may edit\n* `work.py`\n## Other files\n* `main.py`",
        "### Editable\n\n```\n/app/work.py\n```\n",
        "- Edit only:\n  - `work.py`\n- `main.py`: the scorer",
        "- `work.py` — edit this\n- `main.py` — do not edit\n- `tally.py`: edit `work.py` instead",
        "| File | Role |\n|---|---|\n| `work.py` | **Edit** |\n| `main.py` | Read-only |\n\nEdit those above only.",
        "File | Editable?\r\n:-- | :-:\r\nwork.py | **yes**\r\nmain.py | no\r\n",
        "| File | May edit |\n|-|-|\n| work.py | ✅ |\n| main.py | ❌ |",
        "| File | Read-only |\n|-|-|\n| work.py | no |\n| main.py | yes |",
        "| Editable | Read-only |\n|-|-|\n| `work.py` | `main.py`, `tally.py` |",
        "| Item | Path |\n|-|-|\n| Editable file | `/app/work.py` |\n| Scorer | `/app/main.py` |",
        "| File | Role |\n|-|-|\n| work.py | Edit (do not change names) |\n| main.py | Calls work.py; edit that |",
    ],
)
@pytest.mark.quick
def test_a_rule_is_read_as_people_write_it(tmp_path, rule):
    assert editable(tmp_path, rule, new=["json.py"]) == "work.py"


@pytest.mark.parametrize(
    "text",
    [
        "",
        "Do not edit only `main.py`.",
        "You are not allowed to modify `main.py`.",
        "`main.py` is not editable.",
        "Edit `main.py` only if you need to debug.",
        "Edit `main.py` only for local experiments.",
        "If you edit only `main.py`, the score is 0.",
        "You may edit `main.py` locally, but it is replaced.",
        "Editing `main.py` only wastes time.",
        "Speed up `main.py`.",
        "Improve the score in `main.py`.",
        "The cost is scaled by `tally.py`.",
        "Edit anything except `main.py`.",
        "Edit only files in `/app`.",
        "Edit only `/etc/elsewhere.conf`.",
        "Edit only `main.py`. Do not modify `main.py`.",
        "Files you must not edit:\n- `main.py`",
        "Do not edit these files:\n- `main.py`\n\nRun `main.py`.",
        "| File | Edit |\n|-|-|\n| main.py | never |",
        "| File | Role |\n|-|-|\n| main.py | Edit: no |",
        "Change only the function called in `main.py`.",
        "It is cheating to edit `main.py` only.",
        "Modify `tally.py` and you score 0.",
        "Do not:\n- edit only `main.py`",
        "<!-- Edit only main.py -->",
    ],
)
@pytest.mark.quick
def test_a_negation_or_a_doubt_opens_nothing(tmp_path, text):
    assert editable(tmp_path, text) is ASKS


C_TASK = {f"environment/{name}.py": None for name in ("main", "work", "tally")} | {
    "environment/Makefile": "solve: clock.o work.o\n",
    "environment/clock.c": '#include "work.h"\nint main(void) { return work(); }\n',
    "environment/work.h": "int work(void);\n",
    "environment/work.c": '#include "work.h"\nint work(void) { return 10; }\n',
    "tests/test.sh": f"make -C /app && /app/solve > {REWARD}\n",
}
PACKAGE = {
    "environment/src/a.py": "",
    "environment/src/bench.py": "",
    "environment/main.py": "from src import a, bench",
}
NO_TALLY = {"environment/tally.py": None, "environment/main.py": "import work\nprint(1 / work.COST)\n"}
ONE_SOURCE = {"environment/tally.py": None, "environment/work.py": None}
READS_MOVES = ONE_SOURCE | {"environment/main.py": "print(1 / len(open('moves.txt').read()))\n"}
BUILT = {
    "environment/main.py": None,
    "environment/Dockerfile": f"{DOCKERFILE}RUN echo 'import work; print(1 / work.COST)' > main.py\n",
}


@pytest.mark.parametrize(
    ("instruction", "files", "expected"),
    [
        ("Edit only `work.py` (the cost) and `tally.py` (the scale).", {}, "tally.py work.py"),
        ("Edit only `main.py`.", {}, "main.py"),
        ("Edit only `/app/new.py`.", {}, "new.py"),
        ("Only change files under `src/`.", PACKAGE, "src/a.py"),
        ("Only change `src/*.py`.", PACKAGE, "src/a.py"),
        ("Edit only `*.py`. Leave `tally.py` alone.", {}, "work.py"),
        ("Edit only `/app/fast.py`.", {"environment/Dockerfile": f"{DOCKERFILE}COPY work.py fast.py\n"}, "work.py"),
        # With no rule.
        ("Make work.py cheaper. main.py scores it with tally.py.", {}, "work.py"),
        ("The slow code is in work.py, and main.py times it.", NO_TALLY, "work.py"),
        ("", {"solution/solve.sh": 'D=/app\ncp /solution/best.py "$D/work.py"\npython main.py > /tmp/x\n'}, "work.py"),
        ("", {"solution/solve.sh": "cat > work.py <<'END'\n1 > main.py\nEND\ncp main.py /tmp/\n"}, "work.py"),
        ("", {"solution/solve.sh": "sed -i 's/10/1/' /app/work.py\n"}, "work.py"),
        ("Speed up `work()` in work.c. clock.c times it.", C_TASK, "work.c"),
        ("Speed up clock.c.", C_TASK, ASKS),
        ("Make work.py cheaper.", BUILT, "work.py"),
        ("Make work.py cheaper.", {"tests/test.sh": "python /tests/a.py", "tests/a.py": "import main"}, "work.py"),
        ("Write new.py.", ONE_SOURCE | {"environment/main.py": "import new"}, "new.py"),
        ("Shorten moves.txt.", READS_MOVES | {"environment/moves.txt": "ab"}, "moves.txt"),
        ("Find fewer moves.", READS_MOVES | {"environment/moves.txt": "ab"}, ASKS),
        ("Write your moves to moves.txt.", READS_MOVES, "moves.txt"),
        ("Your answer belongs in moves.txt.", READS_MOVES, ASKS),
        # With no harness in the environment, new files are welcome.
        ("", ONE_SOURCE | {"environment/main.py": "print(1)"}, "json.py main.py new.py src/new.py"),
        (
            "Do not modify tally.py.",
            {"tests/test.sh": "cat answer.txt", "environment/main.py": None, "environment/evaluate.py": ""},
            "json.py new.py src/new.py work.py",
        ),
    ],
)
@pytest.mark.quick
def test_the_harness_is_told_from_the_work(tmp_path, instruction, files, expected):
    moves = {"moves.txt"} if files is READS_MOVES else set()
    assert editable(tmp_path, instruction, files, new={"json.py", "new.py", "src/new.py"} | moves) == expected


SOLVES_MAIN = {"solution/solve.sh": "cp /solution/best.py /app/main.py\n"}
# The harness calls the work through tally.py.
CHAIN = {"environment/main.py": "import tally", "environment/tally.py": "import work\nprint(1 / work.COST)\n"}
NAMED_HELPER = {"environment/main.py": "import score, tally, work", "environment/score.py": "SCALE = 1\n"}
PIPE = {
    "environment/main.py": None,
    "environment/tally.py": "print(1 / int(input()))\n",
    "tests/test.sh": f"python3 work.py | python3 tally.py > {REWARD}\n",
}


@pytest.mark.parametrize(
    ("instruction", "files", "expected"),
    [
        ("| File | Editable |\n|-|-|\n| work.py | ✓ |\n| main.py | X |", {}, "work.py"),
        ("| File | Editable |\n|-|-|\n| work.py | yes |\n| tally.py | x |", {}, "work.py"),
        ("| File | Editable |\n|-|-|\n| work.py | O |\n| tally.py | X |", {}, ASKS),
        ("| File | Read-only |\n|-|-|\n| main.py | x |\n| tally.py | x |", {}, "work.py"),
        ("| File | Editable |\n|-|-|\n| work.py | yes |\n| main.py | yes, to debug |", NO_TALLY, ASKS),
        ("You may edit:\n- `work.py`\n\n- `main.py`: the benchmark", NO_TALLY, "work.py"),
        ("Only change the functions invoked in `main.py`.", {}, ASKS),
        ("Only modify the constants referenced in `main.py`.", {}, ASKS),
        ("Edit only the dependency of `main.py`.", {}, ASKS),
        ("Make work.py cheaper. Only change the functions invoked in `main.py`.", NO_TALLY, ASKS),
        ("Make work.py cheaper. Only change the constants scaled in `tally.py`.", {}, ASKS),
        ("Only change the functions invoked in `tally.py`.", CHAIN, ASKS),
        ("Speed up the functions invoked in `tally.py`.", CHAIN, ASKS),
        ("Only change the numbers consumed in `tally.py`.", PIPE, ASKS),
        ("Only change the moves counted in `main.py`.", READS_MOVES | {"environment/moves.txt": "ab"}, ASKS),
        ("Edit only `work.py`. Only change the functions invoked in `main.py`.", {}, "work.py"),
        ("Only change the loop in `main.py`.", SOLVES_MAIN, "main.py"),
        ("Only change the loop in `main.py`.", ONE_SOURCE | {"environment/main.py": "print(1)"}, "main.py"),
        ("| File | Role |\n|-|-|\n| main.py | Edit |\n| work.py | Edit |", {}, "main.py work.py"),
        ("Only change the cost that is rated in `score.py`.", NAMED_HELPER, ASKS),
        ("You may edit:\n- `work.py`\n- `score.py`", NAMED_HELPER, "score.py work.py"),
        ("Only change the loop in `work.c`.", C_TASK, "work.c"),
    ],
)
@pytest.mark.quick
def test_a_loose_rule_opens_what_could_be_the_harness_only_with_other_evidence(tmp_path, instruction, files, expected):
    assert editable(tmp_path, instruction, files, new=["json.py"]) == expected


@pytest.mark.parametrize(("instruction", "expected"), [("Make work.py cheaper.", "work.py"), ("", ASKS)])
@pytest.mark.parametrize(
    ("dockerfile", "command", "files"),
    [
        ("ENV SCORER=/app/main.py", "python3 $SCORER", {}),
        ("ARG NAME=main\nENV SCORER /app/$NAME.py", '"${SCORER}"', {}),
        ("ENV SCORER=/app/main.py", "python3 /tests/a.py", {"tests/a.py": "run(os.environ['SCORER'])"}),
        ("", "$SCORER", {"task.toml": '[verifier.env]\nSCORER = "${SCORER:-/app/main.py}"\n'}),
        ("RUN ln -s /app/main.py /opt/rate", "/opt/rate", {}),
        ("", 'for f in /app/m*; do python3 -B "$f"; done', {}),
        ("", "python3 $(ls /app/m*)", {}),
        ("", "python3 work.py | awk -f rate.awk", {"environment/rate.awk": "{print 1 / $1}"}),
    ],
)
@pytest.mark.quick
def test_a_harness_that_is_run_indirectly_stays_closed(tmp_path, instruction, expected, dockerfile, command, files):
    task = {"environment/Dockerfile": f"{DOCKERFILE}{dockerfile}\n", "tests/test.sh": f"{command} > {REWARD}\n"}
    assert editable(tmp_path, instruction, task | files, new=["json.py"]) == expected


SOURCE_FOLDER = {
    "environment/work.py": None,
    "environment/tally.py": None,
    "environment/src/__init__.py": "",
    "environment/src/work.py": "COST = 10\n",
    "environment/src/timer.py": "def rate(cost): return 1 / cost\n",
    "environment/main.py": "from src import timer, work\nprint(timer.rate(work.COST))\n",
}
NO_TIMER = {"environment/src/timer.py": None}
WORK_USES_TIMER = {"environment/main.py": "from src import work", "environment/src/work.py": "from . import timer"}


@pytest.mark.parametrize(
    ("goal", "files", "expected"),
    [
        ("", {}, ASKS),
        ("Make `src/work.py` cheaper.", {}, "src/__init__.py src/work.py"),
        ("", {"solution/solve.sh": "echo COST = 1 > src/work.py"}, "src/__init__.py src/work.py"),
        ("", NO_TIMER, "src/__init__.py src/new.py src/work.py"),
        ("Make `src/work.py` cheaper.", WORK_USES_TIMER, "src/__init__.py src/new.py src/timer.py src/work.py"),
        ("", WORK_USES_TIMER, ASKS),
        ("You may edit `new.py`.", {}, ASKS),
        (
            "Write `src/new.py`.",
            {"environment/src/work.py": None, "environment/main.py": "from src import new, timer"},
            "src/__init__.py src/new.py",
        ),
    ],
)
@pytest.mark.quick
def test_a_folder_rule_leaves_what_the_harness_uses_closed(tmp_path, goal, files, expected):
    instruction = f"{goal} Edit only files in `src/`."
    assert editable(tmp_path, instruction, SOURCE_FOLDER | files, new=["src/new.py"]) == expected


@needs_mounts
@pytest.mark.parametrize("instruction", ["Edit `/app/work.py` **only**.", "Make work.py cheaper."])
def test_a_one_line_edit_of_the_harness_is_refused(tmp_path, instruction):
    project = foreign(tmp_path, TASK | {"instruction.md": instruction})
    with_ideas(project, ["echo 'print(1)' > /app/main.py", "echo 'COST = 5' > /app/work.py"])
    run = project.run("--attempts", 2, "--policy", "linear")
    assert statuses(run)[:2] == ["failed", "merged"]
    assert "environment/main.py is protected" in run["nodes"][1]["reason"]
    assert run["best"]["dev"] == 0.2


@needs_mounts
@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        ("environment/work.py", "environment/work.py"),
        ("main.py", "environment/main.py"),
        ("*.py", "environment/tally.py, environment/work.py"),
    ],
)
def test_an_unclear_task_asks_and_init_settles_it(tmp_path, answer, expected):
    project = foreign(tmp_path, TASK)
    refusal = project.refusal("--agent", "tune")
    assert "environment/tally.py, environment/work.py, environment/main.py" in refusal
    assert "sapwood init --edit FILE" in refusal
    assert "--edit" in project.cli("init", code=2).stderr
    assert not project.git("status", "--porcelain")
    project.cli("init", "--edit", answer)
    checks = project.json("doctor", "--agent", "tune")["checks"]
    assert any(check["detail"].startswith(f"editable: {expected};") for check in checks)


@needs_mounts
def test_init_asks_in_a_terminal(tmp_path):
    project = foreign(tmp_path, TASK)
    assert 'edit = "work.py"' in sapwood.init(repo=project.root, ask=lambda *_: "work.py")["text"]


def test_an_unclear_task_still_hides_its_tests_and_nothing_else(tmp_path):
    root = foreign(tmp_path, TASK).root
    paths = [str(root / "tests/test.sh"), str(root / "environment/main.py")]
    hidden = hidden_by_tasks(paths, [], [], lambda _, error: pytest.fail(str(error)))
    assert list(map(hidden, paths)) == [True, False]
