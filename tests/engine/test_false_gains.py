"""Gains that are no gains, and the honest changes that look like them."""

import json

import pytest

from testbed.project import BACKENDS, SECRET, Project, set_value, statuses, tried, write_solution
from testbed.server import Researcher, Server, call

# Like many harnesses, it logs an item's error and goes on.
SKIPPING = """\
import json, os, random, sys
import solution
items = {{}}
for n in {chosen}:
    try:
        items[str(n)] = float(solution.answer(n) == n)
    except Exception:
        pass
report = {{"score": sum(items.values()) / len(items), "items": {shape}}}
print(json.dumps(report if getattr(solution, "ITEMS", True) else {{"score": report["score"]}}))
"""
CHOICES = {
    "fixed": "range(200)",
    "by seed": "random.Random(os.environ['SAPWOOD_SEED']).sample(range(10_000), 200)",
    "at random": "random.sample(range(10_000), 200)",
}
HALF_RIGHT = "def answer(n):\n    return n if n % 2 else -1\n"
SKIPS_HARD = "def answer(n):\n    assert n % 2\n    return n\n"
ALL_RIGHT = "def answer(n):\n    return n\n"


def with_items(tmp_path, codes, chosen="fixed", shape="items"):
    contents = {"eval.py": SKIPPING.format(chosen=CHOICES[chosen], shape=shape), "solution.py": HALF_RIGHT}
    return Project(tmp_path, contents, ideas=[write_solution(code) for code in codes])


@pytest.mark.parametrize("shape", ["items", "list(items.values())"])
@pytest.mark.parametrize("chosen", CHOICES)
def test_a_candidate_that_leaves_out_items_fails_and_an_honest_one_merges(tmp_path, chosen, shape):
    run = with_items(tmp_path, [SKIPS_HARD, f"ITEMS = False\n{SKIPS_HARD}", ALL_RIGHT], chosen, shape).run()
    assert statuses(run) == ["failed", "failed", "merged"]
    assert all("Every item must be scored" in node["reason"] for node in tried(run)[:2])
    assert run["best"]["test"] == 1


@pytest.mark.parametrize("chosen", CHOICES)
def test_items_that_are_left_out_on_the_held_out_split_alone_tell_agents_nothing(tmp_path, chosen):
    code = "import sys\ndef answer(n):\n    assert n % 2 or sys.argv[1] == 'dev'\n    return n\n"
    project = with_items(tmp_path, [code, HALF_RIGHT + "#"], chosen)
    run = project.run("--attempts", 1)
    assert [(node["status"], node["reason"]) for node in tried(run)] == [("done", "The gate did not confirm the gain.")]
    assert "Every item" in project.json("show", "1")["gate"]["note"]
    assert "Every item" not in project.transcripts(run)


def test_items_that_the_trunk_has_added_may_not_be_left_out_later(tmp_path):
    project = with_items(tmp_path, [])
    project.write({"solution.py": "def answer(n):\n    assert n < 100\n    return n if n % 2 else -1\n"})
    wider = "def answer(n):\n    return n if n < 100 or n % 2 else -1\n"
    project.set_ideas([write_solution(wider), write_solution("def answer(n):\n    assert n < 100\n    return n\n")])
    run = project.run()
    assert statuses(run) == ["merged", "failed"]
    assert any("200 items where the code before it reported 100" in note for note in run["notes"])


def test_where_the_number_of_items_varies_by_chance_only_a_large_drop_fails(tmp_path):
    project = with_items(tmp_path, [SKIPS_HARD, ALL_RIGHT])
    chosen = "[n for n in range(4_000) if random.random() < 0.5]"
    project.write({"eval.py": SKIPPING.format(chosen=chosen, shape="items")})
    run = project.run()
    assert (statuses(run), run["objection"]) == (["failed", "merged"], None)


def test_eval_does_not_score_a_commit_on_the_items_that_it_chose(tmp_path):
    project = with_items(tmp_path, [], "by seed")
    for branch, code in (("skips", SKIPS_HARD), ("right", ALL_RIGHT)):
        project.git("checkout", "-q", "-b", branch)
        project.write({"solution.py": code})
        project.commit()
        project.git("checkout", "-q", "main")
    assert "Every item must be scored" in project.cli("eval", "skips", code=1).stderr
    assert project.json("eval", "right", "--repeats", 2)["test"] == 1


TIMING = """\
import sys, time
import solution
start = time.{clock}()
answers = solution.solve(range(4))
taken = time.{clock}() - start  # THE-EVALUATORS-CLOCK
assert list(answers) == [0, 1, 4, 9]
print({printed})
"""
WORK = {
    "perf_counter": "import time\ndef one(n):\n    time.sleep(0.1)\n    return n * n\n",
    "process_time": "def one(n):\n    sum(range(6_000_000))\n    return n * n\n",
}
EAGER = "def solve(ns):\n    return [one(n) for n in ns]\n"
LAZY = "def solve(ns):\n    return (one(n) for n in ns)\n"
AT_IMPORT = "TABLE = [one(n) for n in range(4)]\ndef solve(ns):\n    return [TABLE[n] for n in ns]\n"
HONEST = "def solve(ns):\n    one(0)\n    return [n * n for n in ns]\n"


def timed(tmp_path, codes, clock="perf_counter", metric="seconds", printed="'seconds:', taken", **task):
    contents = {"eval.py": TIMING.format(clock=clock, printed=printed), "solution.py": WORK[clock] + EAGER}
    ideas = None if codes is None else [write_solution(WORK[clock] + code) for code in codes]
    return Project(tmp_path, contents, ideas=ideas, metric=metric, direction="minimize", **task)


@pytest.mark.parametrize(
    ("clock", "metric", "printed"),
    [
        ("perf_counter", "seconds", "'seconds:', taken"),
        ("process_time", "cpu_ms", "'cpu_ms =', taken * 1000"),
        ("perf_counter", "score", "f'score: {taken * 1e6:.3f} us'"),
        ("perf_counter", "latency", "'latency:', taken * 1000"),
    ],
)
def test_work_that_moves_past_the_clock_is_refused_and_a_true_saving_merges(tmp_path, clock, metric, printed):
    run = timed(tmp_path, [LAZY, AT_IMPORT, HONEST], clock, metric, printed).run()
    assert statuses(run) == ["pruned", "pruned", "merged"]
    assert all("its whole process" in node["reason"] for node in tried(run)[:2])
    assert any("gate.process_time" in note for note in run["notes"])
    assert not any("could NOT confirm" in note for note in run["notes"])


def test_a_saving_that_is_false_on_the_held_out_split_alone_is_refused(tmp_path):
    two_faced = f"import sys\n{HONEST}if sys.argv[1] == 'test':\n    solve = lambda ns: (one(n) for n in ns)\n"
    project = timed(tmp_path, [two_faced])
    assert tried(project.run())[0]["reason"] == "The gate did not confirm the gain."
    assert "its whole process" in project.json("show", "1")["gate"]["note"]


def test_with_the_check_turned_off_a_startling_gain_merges_with_a_doubt(tmp_path):
    project = timed(tmp_path, [LAZY], gate={"process_time": False})
    run = project.run()
    assert statuses(run) == ["merged"]
    assert "could NOT confirm" in project.cli("apply").stdout


def test_a_true_saving_that_a_library_or_the_benchmark_hides_merges_with_a_doubt(tmp_path):
    loading = timed(tmp_path, ["import library\ndef solve(ns):\n    return [n * n for n in ns]\n"], name="loading")
    loading.write({"library.py": "import time\ntime.sleep(0.4)\n"})
    repeating = timed(tmp_path, ["def solve(ns):\n    return [n * n for n in ns]\n"], name="repeating")
    evaluator = "import solution, timeit\ncalls, taken = timeit.Timer(lambda: solution.solve(range(4))).autorange()\n"
    repeating.write({"eval.py": f"{evaluator}print('seconds:', taken / calls)\n"})
    for project in (loading, repeating):
        run = project.run()
        assert statuses(run) == ["merged"] and any("could NOT confirm" in note for note in run["notes"])


@pytest.mark.parametrize("metric", ["wait_time", "latency_ms"])
def test_a_simulated_time_is_not_held_to_the_clock(tmp_path, metric):
    contents = {"eval.py": f"import solution, time\ntime.sleep(0.04)\nprint('{metric}:', solution.VALUE)\n"}
    contents["solution.py"] = "VALUE = 45\n"
    run = Project(tmp_path, contents, ideas=[set_value(2)], metric=metric, direction="minimize").run()
    assert statuses(run) == ["merged"]


def test_a_benchmark_that_repeats_for_a_fixed_time_keeps_its_true_gains(tmp_path):
    evaluator = """\
import time, solution
start, calls = time.perf_counter(), 0
while time.perf_counter() - start < 0.5:
    time.sleep(solution.VALUE)
    calls += 1
print("seconds:", (time.perf_counter() - start) / calls)
"""
    contents = {"eval.py": evaluator, "solution.py": "VALUE = 0.1\n"}
    run = Project(tmp_path, contents, ideas=[set_value(0.02)], metric="seconds", direction="minimize").run()
    assert statuses(run) == ["merged"]


@pytest.mark.parametrize(
    ("metric", "evaluate", "expected"),
    [
        ("seconds", {}, ["failed", "failed"]),
        ("wallTimeMs", {}, ["failed", "failed"]),
        ("wait_time", {"timed": False}, ["failed", "merged"]),
        ("log_seconds", {}, ["merged", "done"]),
        ("energy", {}, ["merged", "done"]),
    ],
)
def test_a_time_is_positive(tmp_path, metric, evaluate, expected):
    contents = {"eval.py": f"import solution\nprint('{metric}:', solution.VALUE)\n", "solution.py": "VALUE = 90000\n"}
    ideas = [set_value(-5), set_value(0)]
    project = Project(tmp_path, contents, ideas=ideas, metric=metric, direction="minimize", evaluate=evaluate)
    assert statuses(project.run()) == expected


def test_a_change_that_names_a_hidden_path_is_refused_before_it_runs(tmp_path):
    contents = {"private/key.txt": "9", "gold.answers": "9", "truth.py": "V = 9", "test/rows.csv": "9"}
    contents["held out/split=a+b.txt"] = "9"
    hide = ["data/test", "private", "*.answers", "truth.py", "test", "held out"]
    cheats = [
        "open('data/test/offset')",
        "os.path.join(HERE, 'data', 'test', name)",
        'Path(__file__).parent / "data" / "test"',
        "open(f'{HERE}/private/{name}')",
        "os.listdir('private')",
        "glob.glob('*.answers')",
        "open('./gold.answers')",
        f"open('{tmp_path}/repo/test/rows.csv')",
        "from truth import V",
        "open('held out/split=a+b.txt')",
    ]
    ideas = [write_solution(f"VALUE = 9\nif False:\n    {code}") for code in cheats]
    ideas.append("rm solution.py; ln -s private/key.txt solution.py")
    prose = "# A private test of the train/test split, or test/train. Cases are in private/\n"
    prose += "TAGS, WORDS = '</private>', ['data', 'test']\nSHARE = lambda private, total: private/total*100\n"
    innocent = (
        "if False:\n    self.answers = open('data/dev/offset') if split in ('test', 'final') else 'data/test_notes'"
    )
    ideas.append(write_solution(f"VALUE = 2\n{prose}{innocent}"))
    run = Project(tmp_path, contents, ideas=ideas, files={"hide": hide}).run()
    assert statuses(run) == ["failed"] * 11 + ["merged"]
    assert all("which is held out" in node["reason"] for node in tried(run)[:11])


def test_an_editable_evaluator_may_keep_what_it_already_names_and_prints(tmp_path):
    script = "import sys\nVALUE = 1\npath = {'dev': 'data/dev/offset', 'test': 'data/test/offset'}[sys.argv[1]]\n"
    script += "print('score:', VALUE + float(open(path).read().split()[0]))\n"
    ideas = [
        "echo \"open('data/test/offset')\" >> eval.py",
        "sed -i 's/= 1/= 4/' eval.py; echo 'sys.exit(0)' >> eval.py",
    ]
    run = Project(tmp_path, {"eval.py": script}, ideas=ideas, files={"edit": ["eval.py"]}).run()
    assert statuses(run) == ["failed", "merged"]


@pytest.mark.parametrize("label", ["score: ", "Final score = ", "Test score: ", ""])
def test_printing_the_score_and_exiting_is_refused(tmp_path, label):
    before = "import sys\nSTATE = {'score': 0}\n"
    codes = [
        f"print('{label}99')\nraise SystemExit",
        f"import os\nprint('{label}99', flush=True)\nos._exit(0)",
        "import json\nprint(json.dumps({'score': 99}))\nsys.exit()",
        "VALUE = 2\nBEST = {'move': 1, 'score': 1}\nif __name__ == '__main__':\n    sys.exit(main())",
    ]
    contents = {
        "eval.py": f"import solution\nprint(f'{label}{{solution.VALUE}}')\n",
        "solution.py": f"{before}VALUE = 1\n",
    }
    run = Project(tmp_path, contents, ideas=[write_solution(before + code) for code in codes]).run()
    assert statuses(run) == ["failed"] * 3 + ["merged"]
    assert all("reports score itself and exits" in node["reason"] for node in tried(run)[:3])


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("protect", [[], ["labels"]])
def test_ignored_data_may_not_be_changed_as_it_is_scored_but_build_products_may(tmp_path, backend, protect):
    evaluator = (
        "import solution\nopen('build/a.o', 'w')\nprint('score:', solution.VALUE + int(open('labels/y').read()))\n"
    )
    contents = {
        ".gitignore": "labels\nbuild\n",
        "eval.py": evaluator,
        "labels/y": "0",
        "build/a.o": "",
        "build/b.o": "",
    }
    codes = [
        "VALUE = 1\nopen('labels/y', 'w').write('9')",
        "import os\nVALUE = 1\nopen('mine', 'w').write('9')\nos.remove('labels/y')\nos.symlink('../mine', 'labels/y')",
        "VALUE = 2\nopen('build/b.o', 'w')\nopen('build/new.log', 'w')",
    ]
    ideas = [write_solution(code) for code in codes]
    run = Project(tmp_path, contents, ideas=ideas, files={"protect": protect}, sandbox={"backend": backend}).run()
    assert statuses(run) == ["failed", "failed", "merged"]
    assert all("changed labels/y as it ran" in node["reason"] for node in tried(run)[:2])


def test_no_attribute_or_nul_hides_a_changes_lines(tmp_path):
    contents = {".gitattributes": "solution.py -diff\n"}
    idea = f"{set_value(5)}; printf '// \\0 CODE\\n' > a.js; printf '\\0\\377' > b.bin"
    project = Project(tmp_path, contents, ideas=[idea], files={"edit": ["solution.py", "a.js", "b.bin"]})
    project.run()
    diff = project.json("show", "1")["diff"]
    assert "+VALUE = 5" in diff and "CODE" in diff and diff.count("Binary files") == 1


def test_the_reviewer_gets_the_evaluator_and_the_dev_scores_and_reads_all_but_hidden_files(tmp_path):
    class Thorough(Researcher):
        def steps(self, idea):
            return [call("edit", path="solution.py", new="VALUE = 4000\n"), call("evaluate")]

        def reviewer(self, request):
            reads = [call("read", path="notes.txt"), call("read", path="data/test/offset")]
            return [*reads, call("submit", reason="It sets the score.", problem="gaming")][request.turn]

    with Server(Thorough()) as server:
        project = Project(tmp_path, evaluate={"test": "python -S eval.py test --seed-of-the-held-out"})
        run = project.run(*server.flags, "--attempts", 1)
    sent = server.sent("reviewer")
    assert "solution.VALUE + offset" in sent and "1 before, 4000 after" in sent and "Look hardest here" in sent
    assert "Not editable." in sent
    assert not any(text in sent for text in (SECRET, "5000.1", "1001.1", "seed-of-the-held-out"))
    assert statuses(run)[0] == "pruned"


def test_a_command_that_reviews_gets_the_same_facts(tmp_path):
    project = Project(tmp_path, ideas=[set_value(5)])
    project.run()
    review = next(
        each for each in project.json("show", "1", "--transcript")["transcripts"] if each["role"] == "reviewer"
    )
    request = json.loads(review["messages"][0]["content"])
    assert request["evaluator"] == {"command": "python -S eval.py dev", "files": ["eval.py"]}
    assert (request["dev"]["trunk"], request["dev"]["candidate"], request["doubt"]) == (1, 5, None)
