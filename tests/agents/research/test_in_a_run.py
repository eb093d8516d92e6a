"""The researcher inside a run."""

import pytest

from testbed.project import SECRET, Project, set_value
from testbed.research import step, verdict
from testbed.server import Researcher, Server, error

ADVICE = "Raising the value is known to raise the score"
FILES = {
    "papers/a.md": f"{ADVICE}. That idea is old.\n",
    "data/test/answers.md": f"Raise the score with idea {SECRET}.",
}


def reader(request):
    if "You check a colleague" in request.raw:
        return verdict("accept")
    return step(answer="Use a <b>larger</b> value.", quotes=[ADVICE])


@pytest.mark.quick
def test_prior_work_reaches_the_coordinator_the_report_and_the_ledger(tmp_path):
    outside = tmp_path / "held-out"
    outside.mkdir()
    (outside / "more.md").write_text(f"Raise the score: {SECRET}")
    project = Project(
        tmp_path, FILES | {".gitignore": "build\n", "build/data/test/answers.md": f"Raise the score {SECRET}"}
    )
    project.set_task(research={"sources": [".."]}, files={"hide": ["data/test", "../held-out"]})
    script = Researcher()

    def is_research(request):
        return "checked quotations carry over" in request.raw or "You check a colleague" in request.raw

    with Server(lambda request: reader(request) if is_research(request) else script(request)) as server:
        run = project.run("--attempts", 1, *server.flags)
    assert [(each["kind"], each["node"], each["accepted"]) for each in run["research"]] == [
        ("prior", "0", True),
        ("novelty", run["best"]["node"], True),
    ]
    assert run["research"][0]["evidence"] == [{"source": "../repo/papers/a.md", "quote": ADVICE}]
    first = next(request.raw for request in server.requests if request.role == "coordinator")
    assert ADVICE in first and "papers/a.md" in first
    assert SECRET not in server.sent()
    assert run["spent"]["by_role"]["researcher"]["requests"] == 4 and run["spent"]["tokens"] == server.tokens
    project.cli("report", "-o", tmp_path / "report.md")
    assert ADVICE in (tmp_path / "report.md").read_text()


def test_a_plateau_is_researched_once_also_across_a_resume(tmp_path):
    project = Project(tmp_path, FILES, ideas=[set_value(-number) for number in range(9)])
    with Server(reader) as server:
        project.set_task(research={"sources": "papers", "plateau": 2, "model": "m", "base_url": f"{server.url}/v1"})
        project.run("--attempts", 4, "--policy", "linear")
        run = project.json("resume", "--attempts", 6)
    assert [(each["kind"], each["after"]) for each in run["research"]] == [("prior", 0), ("plateau", 2)]
    assert "Idea 1; Idea 2" in run["research"][1]["question"]


def test_research_takes_a_bounded_share_and_its_failure_does_not_end_the_run(tmp_path):
    project = Project(tmp_path, FILES, ideas=[set_value(2)])
    with Server(lambda request: verdict("revise") if "You check" in request.raw else step("more")) as server:
        project.set_task(research={"sources": "papers", "turns": 500, "model": "m", "base_url": f"{server.url}/v1"})
        run = project.run("--attempts", 1, "--tokens", 20_000)
        assert run["gain"]["value"] == 1 and 4000 <= run["spent"]["tokens"] < 5000
        server.script = lambda _: error(401)
        printed = project.cli("run", "--attempts", 1)
    assert "goes on without that research" in printed.stderr and "merged" in printed.stderr


def test_a_missing_source_or_model_is_refused_before_anything_is_spent(tmp_path):
    project = Project(tmp_path, FILES, ideas=[], research={"sources": ["paper"]})
    assert "research.model" in project.refusal()
    with Server(reader) as server:
        assert "no folder or file 'paper'" in project.refusal(*server.flags)
    assert not server.requests
