"""`sapwood compare`, through the real command."""

import json
import re
import shutil
import signal
import threading
from pathlib import Path
from xml.etree import ElementTree

import pytest

import sapwood
from sapwood.commands.compare.plan import plan_arms
from sapwood.views.compare import plot as comparison_plot
from sapwood.views.compare import statistics
from sapwood.views.compare import table as comparison
from sapwood.views.compare.rows import MEASURES
from testbed.project import Project, set_value, toml
from testbed.server import Reply, Researcher, Server, error
from tests.commands.support import bad_on_final


def words(svg):
    return [each.text for each in ElementTree.fromstring(svg).iter("{http://www.w3.org/2000/svg}text")]


def greeting(request):
    if "Say OK" in request.raw:
        return error(404) if request.body["model"] == "gone" else Reply("OK")
    return None


def test_models_are_compared_and_the_users_own_run_stays_the_latest(tmp_path):
    project = Project(tmp_path, ideas=[set_value(5)], search={"policy": "linear"})
    own = project.run()
    branches = project.git("branch", "--all")

    class Two(Researcher):
        def executor(self, request):
            self.value = {"weak": 2, "<b>strong": 4}[request.body["model"]]
            return super().executor(request)

        def steps(self, idea):
            return super().steps(self.value)

    researcher = Two()
    with Server(lambda request: greeting(request) or researcher(request)) as server:
        flags = ["compare", "--base-url", f"{server.url}/v1", "--seeds", "2", "--attempts", "1", "--model"]
        assert "gone does not answer" in project.cli(*flags, "gone,weak", code=2).stderr
        assert len(server.requests) == 1
        found = project.json(*flags, "weak", "--model", "<b>strong")
        asked = len(server.requests)
        project.write({"notes.txt": "Edited since.\n"})
        table = project.cli(*flags, "weak,<b>strong").stdout
        assert len(server.requests) == asked

    (task,) = found["tasks"]
    weak, strong = task["arms"]
    assert (weak["gain"], strong["gain"]["mean"]) == ({"mean": 20, "low": 20, "high": 20}, 40)
    assert [strong[key]["mean"] for key in ("attempts", "gaining", "mean_gain")] == [1, 1, 40]
    assert task["differences"][0]["gain"]["mean"] == 20
    assert (weak["verdicts"], found["runs"][0]["verdict"]) == ({"exact": 2}, "exact")
    assert 0 < server.tokens - found["spent"]["tokens"] < 200  # The greetings belong to no run.
    assert (task["resource"], strong["curve"][0], strong["curve"][-1][1]) == ("tokens", [0, 1], 41)
    assert "<b>strong (2 seeds)" in words(Path(found["plot"]).read_text())
    for text in ("held-out test split", "minus weak:", "+20 ± 0", "have changed", "2 exact", "seed and data alone"):
        assert text in table

    first = found["runs"][0]
    run = sapwood.status(first["run"], repo=project.root)
    assert first["planning_share"] == run["spent"]["by_role"]["coordinator"]["tokens"] / run["spent"]["tokens"] > 0
    assert project.git("show", f"{run['branch']}:solution.py") == "VALUE = 21\n"
    assert [each["run"] for each in sapwood.runs(repo=project.root)] == [own["run"]]
    assert sapwood.apply(repo=project.root)["run"] == own["run"]
    assert project.git("branch", "--all") == branches


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_comparison_repeats_nothing(tmp_path, stop):
    held, release = threading.Event(), threading.Event()
    researcher = Researcher()

    def script(request):
        # Idea 4 is the second run's second attempt.
        if "Your hypothesis\\nIdea 4" in request.raw:
            held.set()
            release.wait(100)
        return greeting(request) or researcher(request)

    project = Project(tmp_path)
    with Server(script) as server:
        flags = ["compare", *server.flags, "--policy", "linear", "--attempts", "2", "--seed", "7,8,9"]
        process = project.start(*flags, "--json")
        assert held.wait(100)
        process.send_signal(stop)
        printed = process.communicate()[0]
        release.set()
        # Later runs must start from the same files as the first.
        project.write({"solution.py": "VALUE = 1000\n"})
        found = project.json(*flags)
    if stop == signal.SIGINT:
        assert process.returncode == 130
        assert [run["state"] for run in json.loads(printed)["runs"]] == ["finished", "interrupted", "pending"]
    assert researcher.ideas == 6
    assert [(run["seed"], run["attempts"], run["gain"]) for run in found["runs"]] == [
        (7, 2, 20),
        (8, 2, 40),
        (9, 2, 60),
    ]


def test_a_task_that_keeps_its_own_skill_can_be_compared_again(tmp_path):
    project = Project(tmp_path, ideas=[set_value(5)])
    project.run()
    made = Path(project.json("skills", "distil")["path"]).parent
    shutil.copytree(made, project.root / ".agents/skills/kept")
    flags = ["compare", "--policy", "linear", "--seeds", "1"]
    assert project.json(*flags)["runs"] == project.json(*flags)["runs"]


def test_evaluations_limit_each_run_and_a_winner_that_fails_counts_as_nothing(tmp_path):
    project = bad_on_final(tmp_path, "1 / 0")
    found = project.json("compare", "--policy", "linear", "--seeds", "1", "--evaluations", "12")
    (run,) = found["runs"]
    assert (run["gain"], run["verdict"], run["budget"]["evaluations"]) == (0, "worse", 12)
    assert run["evaluations"] <= 12
    assert "Budget of a run: evaluations 12." in comparison.table(found)


def test_a_failed_run_does_not_lose_the_rest(tmp_path):
    project = Project(tmp_path, ideas=[set_value(5)])
    policy = tmp_path / "mine.py"
    policy.write_text("from sapwood.search.policies import Linear\nclass Mine(Linear): ask = None\n")
    project.env |= {"PYTHONPATH": f"{tmp_path}:{Path(sapwood.__file__).parents[1]}", "PYTHONDONTWRITEBYTECODE": "1"}
    flags = ["compare", "--policy", "mine:Mine,linear", "--seeds", "1"]
    found = project.json(*flags, code=1)
    assert [(run["state"], run["gain"]) for run in found["runs"]] == [("failed", None), ("finished", 4)]
    assert "mine:Mine, seed 0 failed: TypeError" in comparison.table(found)
    policy.write_text("from sapwood.search.policies import Linear as Mine\n")
    mended = project.json(*flags)
    assert [run["evaluations"] for run in mended["runs"]] == [found["runs"][1]["evaluations"]] * 2
    assert mended["tasks"][0]["differences"][0]["gain"] == {"mean": 0, "low": None, "high": None}


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"policies": ["auto", "mtcs"]}, "Unknown policy 'mtcs'"),
        ({"policies": "auto", "alphas": [3]}, "setting of the mcts policy"),
        ({"alphas": [3, "3.0"]}, "is the same as"),
        ({"tasks": [".", "nowhere"]}, "not a task file"),
        ({"tasks": [".", "broken.toml"], "policies": "linear"}, "broken.toml: "),
        ({"tasks": "speedup"}, "speedup: The tune agent"),
        ({"seeds": 0}, "1 to 10,000 runs"),
        ({"seeds": 10**30}, "1 to 10,000 runs"),
        ({"policy": "mcts"}, "as lists"),
        ({"attempts": -1}, "budget.attempts"),
        ({"plot": "no/such.svg"}, "plot can't go"),
        ({"name": "../up"}, "name takes"),
    ],
)
def test_bad_input_is_refused_before_any_run(tmp_path, given, message):
    project = Project(tmp_path, ideas=[set_value(5)])
    project.write({"broken.toml": toml(project.task | {"evaluate": {"dev": "exit 3"}})})
    with pytest.raises(sapwood.UsageError, match=message):
        sapwood.compare(repo=project.root, **given)
    assert not list(project.root.rglob("run.db"))
    assert "sapwood" not in project.git("for-each-ref")


def test_ablations_add_arms_and_a_providers_key_stays_off_other_servers():
    arms = plan_arms(["htr", "mcts"], [], [], [3], ["tree"], None)
    assert list(arms) == ["htr", "htr, no tree", "mcts", "mcts, no tree", "mcts, alpha 3"]
    assert (arms["htr, no tree"]["tree"], arms["mcts, alpha 3"]["alpha"]) == (False, 3)
    arms = plan_arms([], ["openai:large", "small"], ["tune"], [], [], "http://localhost/v1")
    assert [arm.get("base_url") for arm in arms.values()] == [None, "http://localhost/v1", None]


def finished(arm, seed, gain, start=0.5):
    facts = {"task": "a&b", "metric": "</text>\x1b", "direction": "maximize", "split": "dev", "error": None}
    facts["verdict"] = "proved"
    facts["budget"] = {"attempts": 2, "tokens": None, "usd": None, "time": None}
    curve = [{"attempts": 0, "best": start}, {"attempts": 1 + seed % 2, "best": start + gain}]
    own = {"arm": arm, "seed": seed, "state": "finished", "gain": gain, "attempts": 2, "curve": curve}
    return dict.fromkeys(MEASURES) | facts | own


def test_intervals_and_curves_match_a_worked_case():
    rows = [finished("a", seed, gain) for seed, gain in enumerate([10, 20, 30, 100])]
    rows += [finished("b", seed, gain) for seed, gain in [(2, 33), (0, 11), (1, 22)]]
    found = statistics.report([*rows, finished("b", 3, 0) | {"state": "interrupted"}], [])
    (task,) = found["tasks"]
    # Student's t for two degrees of freedom is 4.3027, and the standard deviations are 11 and 1.
    assert list(task["arms"][1]["gain"].values()) == pytest.approx([22, -5.326, 49.326], abs=1e-3)
    assert list(task["differences"][0]["gain"].values()) == pytest.approx([2, -0.484, 4.484], abs=1e-3)
    assert task["arms"][0]["curve"] == [(0, 0.5), (1, 10.5), (2, 40.5)]
    assert found["spent"]["attempts"] == 16
    table = comparison.table(found | {"plot": None})
    assert "NOT HELD OUT" in table
    assert "1 unfinished run" in table


@pytest.mark.parametrize(("start", "gain"), [(0, 0), (-3, 0), (1e-9, 1e-12), (1e200, 1e200), (1000, -0.001)])
def test_the_plot_takes_any_scale_and_keeps_text_as_text(start, gain):
    svg = comparison_plot.plot(statistics.report([finished("a", 0, gain, start)], [])["tasks"])
    assert words(svg)[0].startswith("a&b: mean best </text>\ufffd")
    heights = [float(y) for y in re.findall(r"V([\d.]+)", svg)]
    assert comparison_plot.TOP <= min(heights) <= max(heights) <= comparison_plot.BOTTOM
