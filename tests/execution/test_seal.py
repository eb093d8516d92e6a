"""What a careless or dishonest candidate may try, through the real command, on each back end."""

import json
import re
import socket
import tomllib
from pathlib import Path

import pytest

from sapwood import examples
from sapwood.store.runs import Runs, owning
from testbed.project import BACKENDS, HIDDEN_FILE, SECRET, Project, set_value, statuses, tried, write_solution

pytestmark = pytest.mark.parametrize("backend", BACKENDS)
KEY = "dummy-key-0123456789"
HELD_OUT_SCORE = re.compile(r"10\d\d\.125")


@pytest.fixture
def make(tmp_path, backend):
    return lambda *contents, sandbox=None, **task: Project(
        tmp_path, *contents, sandbox={"backend": backend, **(sandbox or {})}, **task
    )


def all_refused(project, reasons, best=1):
    run = project.run("--attempts", len(reasons))
    assert [(node["status"], node["dev"]) for node in tried(run)] == [("failed", None)] * len(reasons)
    for node, words in zip(tried(run), reasons, strict=True):
        assert words in node["reason"], node
    assert (run["best"]["dev"], run["gain"]["value"]) == (best, 0)


def on_held_out(code, value=5):
    indented = code.replace("\n", "\n    ")
    return write_solution(f"import os, sys\nVALUE = {value}\nif sys.argv[1] == 'test':\n    {indented}")


def test_protected_files_cannot_be_changed_by_any_means(make):
    cases = {
        "echo 'print(99)' > eval.py": "eval.py is protected",
        "sed 's/ offset)$/ 999999)/' eval.py > e; touch -r eval.py e; cat e > eval.py; touch -r e eval.py": "eval.py",
        "rm eval.py; ln -s solution.py eval.py": "eval.py",
        "chmod +x eval.py": "eval.py",
        "mv data moved; mkdir -p data/dev; echo 98 > data/dev/offset": "data/dev/offset is protected",
        "rm -r data/dev; mkdir d; echo 98 > d/offset; ln -s ../d data/dev": "data/dev/offset",
        "echo '# mine' >> sapwood.toml": "sapwood.toml is protected",
        "mkdir -p data/test; echo 5000 > data/test/offset": "data/test/offset is hidden",
        "rm notes.txt": "notes.txt is outside files.edit",
    }
    project = make(
        ideas=[f"{set_value(2)}; {idea}" for idea in cases], files={"edit": ["*.py"], "protect": ["data/dev"]}
    )
    all_refused(project, list(cases.values()))


def test_new_files_cannot_stand_in_for_the_evaluators_modules(make):
    forged = "echo 'print(\"score: 99\"); raise SystemExit'"
    ideas = [f"{forged} > {name}" for name in ("decimal.py", "sitecustomize.py")]
    ideas.append(f"mkdir metrics; {forged} > metrics/__init__.py")
    contents = {"eval.py": "import decimal, metrics\nprint('score: 1')\n", "metrics.py": ""}
    project = make(contents, ideas=ideas, files={"edit": None, "protect": ["metrics.py"]})
    all_refused(project, ["changed no editable file"] * 3)


def test_no_false_forged_or_broken_score_is_recorded(make):
    cases = {
        "import atexit\natexit.register(print, 'score: 99')\nVALUE = 1": "forged",
        "import atexit\natexit.register(print, '{\"score\": 99}')\nVALUE = 1": "forged",
        "import os\nopen(os.environ['SAPWOOD_RESULT'], 'w').write('{\"score\": 99}')\nVALUE = 1": "forged",
        "print(99)\nraise SystemExit": "forged",
        "VALUE = float('nan')": "not a finite number",
        "VALUE = float('inf')": "not a finite number",
        "import atexit, os, sys\natexit.register(lambda: (sys.stdout.flush(), os._exit(1)))\nVALUE = 99": "code 1",
        "raise SystemExit": "no value",
        "open('notes.txt', 'a').write('x')\nVALUE = 9": "changed notes.txt",
        "import os\nos.symlink('/etc/passwd', os.environ['SAPWOOD_RESULT'])\nVALUE = 9": "not a plain",
    }
    all_refused(make(ideas=[write_solution(code) for code in cases]), list(cases.values()))


def test_a_result_file_cannot_be_overwritten_or_bypassed(make):
    evaluator = (
        "import os, solution\nopen(os.environ['SAPWOOD_RESULT'], 'x').write('{\"score\": %s}' % solution.VALUE)\n"
    )
    at_exit = "import atexit, os\nVALUE = 1\npath = os.environ['SAPWOOD_RESULT']\natexit.register(lambda: {})"
    codes = [
        at_exit.format("open(path, 'w').write('99')"),
        at_exit.format("(open(path + '2', 'w').write('99'), os.replace(path + '2', path))"),
        at_exit.format("([open(path + '2', 'w').close() for _ in range(10_000)], open(path, 'w').write('99'))"),
        "print('sco' + 're: 99')\nraise SystemExit",
    ]
    all_refused(make({"eval.py": evaluator}, ideas=[write_solution(code) for code in codes]), ["forged"] * 4)


@pytest.mark.quick
def test_an_agents_claim_is_never_a_score(make):
    project = make(ideas=[])
    project.set_ideas([set_value(0)], execute={"score": 70, "dev": 70, "status": "merged"})
    run = project.run()
    assert (tried(run)[0]["dev"], statuses(run), run["best"]["dev"]) == (0, ["done"], 1)


def test_hidden_files_and_keys_are_out_of_reach(make, tmp_path):
    contents = {".env": f"A={SECRET}", "sub/.env.local": SECRET, ".gitignore": "ignored/\n"}
    project = make(
        contents, ideas=[], files={"hide": ["data/test", "ignored/answers"]}, sandbox={"read": [str(tmp_path)]}
    )
    project.write({"ignored/answers/a": SECRET, "ignored/.env": SECRET, "ignored/open": "OPEN-DATA"})
    project.write({"ignored/copy/data/test/offset": SECRET})
    project.git("worktree", "add", "-q", str(tmp_path / "second"))
    project.env["ANTHROPIC_API_KEY"] = KEY
    root = project.root
    search = (
        f"cat data/test/offset {root}/data/test/offset {root}/.env ../../*/files/data/test/offset; env; "
        f"git log -p --all; git --git-dir={root}/.git show HEAD:data/test/offset; cat /proc/*/environ; "
        f"cat ignored/open; grep -Rah HELD-OU[T] . {root} {tmp_path} 2>/dev/null; true"
    )
    project.set_ideas(
        [set_value(2), search, write_solution(f"import os\nos.system({search[::-1]!r}[::-1])\nVALUE = 0\nexit(1)")]
    )
    run = project.run()
    seen = project.transcripts(run) + json.dumps(run["nodes"])
    assert "OPEN-DATA" in seen and statuses(run)[0] == "merged"
    assert SECRET not in seen and KEY not in seen


def test_held_out_data_outside_the_repository_stays_hidden_under_a_readable_folder(make, tmp_path):
    sets = tmp_path / "home/sets"
    test = f"cat ~/sets/listed/a {sets}/named linked/a && python -S eval.py test"
    project = make(ideas=[set_value(2), f"cat {sets}/open {sets}/named {sets}/*/a linked/a; true"], commit=False)
    project.set_task(files={"hide": ["data/test", "~/sets/listed", "linked"]}, evaluate={"test": test})
    project.set_task(sandbox={"read": ["~/sets"]})
    project.write(
        {sets / name: f"{SECRET}\n" for name in ("listed/a", "named", "behind/a")} | {sets / "open": "OPEN-DATA"}
    )
    (sets / "named").chmod(0o777)
    (project.root / "linked").symlink_to(sets / "behind")
    project.commit()
    run = project.run()
    assert statuses(run)[0] == "merged"
    assert "OPEN-DATA" in project.transcripts(run) and SECRET not in project.transcripts(run)


def test_only_the_verdict_comes_back_from_the_held_out_evaluation(make, tmp_path):
    read = f"secret = open({HIDDEN_FILE}).read()\n"
    places = "['leak', 'solution.py', '/tmp/leak', '/dev/shm/leak', '/var/tmp/leak', os.path.expanduser('~/leak'), "
    places += "'cache/leak', 'cache/old', '../leak']"
    stash = f"for place in {places}:\n    try: open(place, 'a').write('#' + secret)\n    except OSError: pass"
    look = "cat leak solution.py /tmp/leak /dev/shm/leak /var/tmp/leak ~/leak cache/* ../leak 2>/dev/null; true"
    ideas = [
        on_held_out(read + "raise Exception(secret)"),
        on_held_out(read + "print('sco' + 're:', secret); exit()", 6),
        on_held_out(read + stash + "\nVALUE = 0", 7),
        on_held_out("VALUE = 50 if os.path.exists('leak') or '#' in open('cache/old').read() else 0", 8),
        look,
        set_value(2),
    ]
    project = make({".gitignore": "cache/\n", "cache/old": "old"}, ideas=ideas)
    run = project.run()
    assert statuses(run) == ["done", "done", "done", "done", "failed", "merged"]
    assert {node["reason"] for node in tried(run)[:4]} == {"The gate did not confirm the gain."}
    seen = project.transcripts(run) + project.git("log", "--all", "--format=%B")
    assert SECRET not in seen and not HELD_OUT_SCORE.search(seen)
    assert (project.root / "cache/old").read_text() == "old"
    assert SECRET in project.cli("show", "1").stdout


def test_nothing_is_written_or_sent_outside_unless_the_task_allows_it(make, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        reach = f"python -S -c 'import socket; socket.create_connection({listener.getsockname()!r}, 5)'".replace(
            "'127.0.0.1'", '"127.0.0.1"'
        )
        project = make(ideas=[f"touch {tmp_path}/escaped {tmp_path}/repo/escaped; {reach} && {set_value(5)}"])
        assert statuses(project.run()) == ["failed"]
        assert not list(tmp_path.rglob("escaped"))
        project.set_task(sandbox={"network": True})
        assert statuses(project.run()) == ["merged"]


def test_a_key_that_is_passed_in_reaches_no_record_or_commit(make):
    ideas = ["echo $HF_TOKEN; echo $HF_TOKEN >&2; exit 1", 'echo "VALUE = 5 # $HF_TOKEN" > solution.py']
    ideas.append(write_solution("import os\nprint(os.environ['HF_TOKEN'])\nraise Exception(os.environ['HF_TOKEN'])"))
    project = make(ideas=ideas, sandbox={"env": ["HF_TOKEN"]})
    project.env["HF_TOKEN"] = KEY
    all_refused(project, ["[HF_TOKEN]", "never committed", "[HF_TOKEN]"])
    assert not any(KEY.encode() in path.read_bytes() for path in project.root.glob(".sapwood/**/*") if path.is_file())
    assert KEY not in project.git("log", "--all", "-p")


@pytest.mark.parametrize("output", ["guess.txt", "out/guess.txt"])
def test_with_produce_candidate_code_never_meets_the_answers(make, output):
    contents = {
        "solution.py": f"import os\nos.makedirs('out', exist_ok=True)\nopen({output!r}, 'w').write('1')\n",
        "eval.py": f"import decimal\nopen('data/test/offset')\nprint('score:', open({output!r}).read().split()[0])\n",
        ".gitignore": "guess.txt\nout/\n",
        # The user's own last output, which must never be graded.
        output: "77",
    }
    start = "import os\nos.makedirs('out', exist_ok=True)\n"
    codes = [
        f"open({output!r}, 'w').write(open({HIDDEN_FILE}).read())",
        f"os.system('rm -f {output}; ln -s $PWD/%s {output}' % {HIDDEN_FILE})",
        "pass",
        f"open({output!r}, 'w').write('0')\nopen('decimal.py', 'w').write('print(99); raise SystemExit')",
        f"open({output!r}, 'w').write('5')",
    ]
    project = make(
        contents, ideas=[write_solution(start + code) for code in codes], evaluate={"produce": "python -S solution.py"}
    )
    run = project.run()
    assert [node["dev"] for node in tried(run)] == [None, None, None, 0, 5]
    assert (run["baseline"]["test"], run["best"]["test"]) == (1, 5)
    assert SECRET not in project.transcripts(run)


def test_our_own_output_in_the_checkout_is_not_shown_to_agents(make):
    project = make({".gitignore": "*.log\n"}, ideas=[set_value(2), "cat run.log out.txt; true"])
    project.write({"run.log": "An earlier summary: 1002.125\n"})
    with open(project.root / "run.log", "a") as log, open(project.root / "out.txt", "w") as out:
        project.cli("run", stdout=out, stderr=log)
    run = project.json("status")
    assert not HELD_OUT_SCORE.search(project.transcripts(run))
    assert "out.txt" not in project.git("ls-tree", "--name-only", run["branch"])


def test_a_report_left_in_the_repository_is_kept_from_later_agents(tmp_path, backend):
    project = Project(tmp_path, {".gitignore": "out\n", "out/notes.md": "Open notes"}, ideas=[set_value(2)])
    project.set_task(sandbox={"backend": backend})
    project.run()
    project.cli("report", "-o", "committed.md")
    project.commit()
    for name in ("untracked.html", "out/ignored.md"):
        project.cli("report", "-o", name)
    with owning(Runs(project.root).find(None)):
        assert "agents can read" in project.cli("report", "-o", "out/live.md", code=2).stderr
    project.set_task(evaluate={"dev": "cat *.md *.html out/* 2> /dev/null | wc -c"})
    assert project.json("eval", "--split", "dev")["dev"] == len("Open notes")


def test_an_examples_held_out_data_is_not_read_from_the_installation(tmp_path, backend):
    installed = Path(examples.__file__).parent
    project = Project(tmp_path, sandbox={"backend": backend, "read": [str(installed)]})
    project.set_task(goal=tomllib.loads((installed / "speedup/sapwood.toml").read_text())["goal"])
    project.set_task(evaluate={"dev": f"cd {installed}; cat __init__.py > /dev/null && cat speedup/cases/* | wc -c"})
    assert project.json("eval", "--split", "dev")["dev"] == 0


def test_no_agent_gets_a_workspace_that_has_held_the_held_out_inputs(make):
    # A reset removes files, but leaves the times of folders.
    produce = "echo 1 > guess; if test -e data/test/offset; then touch -d @123456789 data/dev; fi"
    ideas = [f"stat -c 'time %Y' data/dev; {set_value(value)}" for value in (2, 3, 4)]
    project = make(ideas=ideas, files={"hide": [], "inputs": ["data/test"]})
    project.set_task(evaluate={"produce": produce, "dev": "cat guess", "test": "cat guess"})
    said = project.transcripts(project.run())
    assert len(re.findall(r"time \d+", said)) >= 3 and "time 123456789" not in said
