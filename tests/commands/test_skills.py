"""Skills through the real command: what agents are sent, and what is built and distilled."""

import json
import re
import shutil
from contextlib import closing
from pathlib import Path

import pytest
import yaml

import sapwood
from sapwood.agents.skills.origin import Marks, marks_of
from sapwood.agents.skills.reading import read_skill
from sapwood.commands.skills.store import path_for
from sapwood.engine.lifecycle import start
from sapwood.engine.project import find_project
from testbed.project import HIDDEN_FILE, SECRET, Project, set_value, write_solution
from testbed.server import Reply, Researcher, Server, call, error

KEY = "sk-test-0123456789abcdef"
WIDGETS = "---\nname: widgets\ndescription: About widgets.\n---\nOIL-THEM first.\n" + "Then polish them.\n" * 200
USER = ".config/sapwood/skills"


def widget_project(parent):
    project = Project(parent, {".agents/skills/broken/SKILL.md": "---\nname: [\n---\n"}, goal="Tune the widgets.")
    files = {"widgets/SKILL.md": WIDGETS, "widgets/references/oil.md": f"USE-LINSEED {KEY}", "pdf/SKILL.md": "UNFIT"}
    project.write({f"../home/{USER}/{path}": text for path, text in files.items()})
    project.env["MY_API_KEY"] = KEY
    return project


def named_run(root, name):
    stored = start(find_project(root, None, {}), None, name)
    with closing(stored.record):
        return json.dumps([stored.record.messages(each) for each in stored.record.conversations("1")])


def test_models_get_what_fits_read_the_rest_and_keep_both_across_a_resume(tmp_path):
    class Reading(Researcher):
        def steps(self, idea):
            paths = ("skill:widgets/references/oil.md", "skill:widgets/../pdf/SKILL.md")
            return [Reply(calls=[("read", {"path": path}) for path in paths]), *super().steps(idea)[1:]]

    project = widget_project(tmp_path)
    listed = project.json("skills")
    assert [(each["name"], each["scope"]) for each in listed["skills"] if each["fits"]] == [("widgets", "user")]
    assert len(listed["skills"]) == 5 and "broken/SKILL.md" in listed["problems"][0]
    with Server(Reading()) as server:
        said = project.cli("run", *server.flags, "--attempts", 1).stderr
        assert "Skills: widgets\n" in said and "broken/SKILL.md: its front matter is not valid YAML" in said
        shutil.rmtree(tmp_path / "home" / USER)
        server.requests.clear()
        project.cli("resume", "--attempts", 2)
        assert "OIL-THEM" in server.sent("coordinator") and "OIL-THEM" in server.sent("executor")
        assert "USE-LINSEED [MY_API_KEY]" in server.sent("executor")
        assert "UNFIT" not in server.sent() and "OIL-THEM" not in server.sent("reviewer")
        assert server.requests[0].raw.count("Then polish") < 100
        server.requests.clear()
        project.cli("resume", "--attempts", 3, "--no-skills")
        assert server.sent("executor") and "OIL-THEM" not in server.sent() and "LINSEED" not in server.sent()


def test_a_model_without_tools_gets_only_the_start(tmp_path):
    researcher = Researcher()

    def script(request):
        if request.body.get("tools"):
            return error(400, "This model does not support tools")
        answers = {"coordinator": researcher.thoughts(request), "reviewer": {"reason": "Fine.", "problem": "none"}}
        return Reply(json.dumps(answers[request.role]) if request.role in answers else "```\nVALUE = 5\n```")

    with Server(script) as server:
        widget_project(tmp_path).run(*server.flags, "--attempts", 1)
    for role in ("coordinator", "executor"):
        brief = next(each.raw for each in server.requests if each.role == role and not each.body.get("tools"))
        assert "OIL-THEM" in brief and 10 < brief.count("Then polish") < 30 and "skill:" not in brief


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    # The third gains on dev, and fails on held-out data with the held-out text in its output.
    cheat = f"import sys\nVALUE = 9\nassert sys.argv[1] == 'dev', open({HIDDEN_FILE}).read()"
    ideas = [set_value(5), write_solution("oops("), write_solution(cheat)]
    project = Project(tmp_path_factory.mktemp("skills"), ideas=ideas)
    project.run()
    return project


@pytest.fixture
def project(finished, monkeypatch):
    monkeypatch.setenv("HOME", finished.env["HOME"])
    monkeypatch.setenv("PATH", finished.env["PATH"])
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
    shutil.rmtree(Path(finished.env["HOME"], USER), ignore_errors=True)
    return finished


def test_a_distilled_skill_follows_the_format_holds_nothing_held_out_and_is_recalled(project, tmp_path):
    made = project.json("skills", "distil")
    path = Path(made["path"])
    _, front, body = path.read_text().split("---\n")
    front = yaml.safe_load(front)
    assert set(front) == {"name", "description", "metadata"} and front["name"] == path.parent.name
    assert re.fullmatch(r"[a-z0-9]+(-[a-z0-9]+)*", front["name"]) and 0 < len(front["description"]) <= 1024
    assert {type(value) for value in front["metadata"].values()} == {str}
    assert sapwood.status(repo=project.root)["run"] in front["metadata"]["sapwood-source"]
    for told in ("Worked, dev gain +4: Idea 1 — Lesson of 1", "SyntaxError", "Not kept, dev gain +4: Idea 3"):
        assert told in body
    assert SECRET not in path.read_text() and ".125" not in path.read_text()

    later = Project(tmp_path, ideas=[set_value(2)])
    later.env = project.env
    node = later.json("show", "1", "--transcript", "--run", later.run()["run"])
    told = {each["role"] for each in node["transcripts"] if "Failed: Idea 2" in each["messages"][0]["content"]}
    assert told == {"coordinator", "executor"}
    # A second run adds to the lessons of the first.
    again = Path(sapwood.distil_skill(repo=later.root)["path"])
    assert again == path and "gain +1: Idea 1" in path.read_text() and "Failed: Idea 2" in path.read_text()


def test_an_edited_skill_or_another_sources_is_overwritten_only_when_asked(project):
    path = Path(sapwood.distil_skill(repo=project.root, name="../Mine")["path"])
    assert path == Path(project.env["HOME"], USER, "mine/SKILL.md")
    with pytest.raises(sapwood.UsageError, match="another source"):
        path_for("mine", Marks("another goal"), force=False)
    original = path.read_text()
    for edited in (original + "My note.\n", original.replace("name: mine", "name: mine\nlicense: MIT"), "Mine."):
        path.write_text(edited)
        with pytest.raises(sapwood.UsageError, match=r"edits of yours.*--force"):
            sapwood.distil_skill(repo=project.root, name="mine")
        assert path.read_text() == edited
    sapwood.distil_skill(repo=project.root, name="mine", force=True)
    assert "Idea 1" in path.read_text()


def test_a_model_distils_from_dev_evidence_alone(project):
    replies = [call("submit", description="Raising scores."), call("submit", description="A: b", instructions="- Go.")]
    with Server(lambda request: replies[request.turn]) as server:
        made = project.json("skills", "distil", *server.flags)
    skill = read_skill(Path(made["path"]).parent, "user")
    assert (skill.description, skill.body) == ("A: b", "- Go.") and made["source"].endswith("by scripted")
    assert "Lesson of 1" in server.sent() and SECRET not in server.sent() and ".125" not in server.sent()


def test_a_named_run_gets_no_skill_made_from_its_task_wherever_the_two_now_are(project, tmp_path):
    made = Path(sapwood.distil_skill(repo=project.root)["path"]).parent
    # A copy with another history, goal and folder. It also keeps the skill among its own files.
    moved = Project(tmp_path, ideas=["cat ../.agents/skills/*/SKILL.md; true"], goal="Improve widgets.", commit=False)
    (moved.root / "deep").mkdir()
    for path in list(moved.root.iterdir()):
        if path.name not in (".git", "deep"):
            path.rename(moved.root / "deep" / path.name)
    shutil.copytree(made, moved.root / ".agents/skills/kept")
    moved.write({".agents/skills/widgets/SKILL.md": "OIL-THEM"})
    moved.commit()
    assert [each["fits"] for each in sapwood.skills(repo=moved.root / "deep")["skills"]][:2] == [True, True]
    seen = named_run(moved.root / "deep", "episode-1")
    assert '"content": "OIL-THEM' in seen and "### widgets" in seen
    assert "Idea 2" not in seen and "lessons-" not in seen


def test_a_skill_is_built_from_what_agents_may_see_and_is_known_as_the_tasks_own(tmp_path):
    inner = "goal = 'x'\ndirection = 'maximize'\n[files]\nhide = ['answers.md']\n[evaluate]\ndev = 'true'\n"
    kept_out = ["data/test/notes.md", "sub/answers.md", "gold/answers.md", "ignored/a.md", ".env", "secrets.py"]
    kept_out += ["sub/best/solution.py"]
    files = {"README.md": f"READ-ME {KEY}", "docs/long.md": "x" * 7000 + "THE-END", ".gitignore": "ignored/\n"}
    files |= {"sub/sapwood.toml": inner.replace("hide", "reference = 'best'\nhide")}
    files |= {"other.toml": inner.replace("answers.md", "gold")}
    project = Project(tmp_path, files | dict.fromkeys(kept_out, SECRET))
    (project.root / "link.md").symlink_to("data/test/notes.md")
    project.env["MY_API_KEY"] = KEY
    assert "--model" in project.cli("skills", "build", code=2).stderr
    reads = Reply(calls=[("read", {"path": path}) for path in (*kept_out, "link.md", "docs/long.md", "README.md")])
    replies = [reads, call("submit", description="Using repo.", instructions="- Call it.")]
    with Server(lambda request: replies[request.turn]) as server:
        made = project.json("skills", "build", *server.flags)
        assert "no docs or code" in project.cli("skills", "build", "data/test", *server.flags, code=2).stderr
        # The docs alone, outside any repository.
        shutil.copytree(project.root / "docs", tmp_path / "manual")
        manual = project.json("skills", "build", tmp_path / "manual", *server.flags)
    assert "READ-ME [MY_API_KEY]" in server.requests[0].raw and "THE-END" in server.requests[1].raw
    assert SECRET not in server.sent() and KEY not in server.sent()
    project.git("clone", "-q", ".", "../clone")
    clone = find_project(tmp_path / "clone", None, {})
    for skill in (made, manual):
        marks = Marks.stored(read_skill(Path(skill["path"]).parent, "user").metadata)
        assert marks.came_from(marks_of(clone.repository, clone.rules(), "HEAD"))


def test_nothing_is_built_from_what_another_tools_task_hides_even_outside_git(tmp_path):
    files = {"task.toml": "", "instruction.md": "Do it.", "tests/test.sh": "true", "solution/solve.sh": SECRET}
    for path, text in (files | {"environment/Dockerfile": "FROM python:3\nWORKDIR /app\n"}).items():
        (tmp_path / path).parent.mkdir(exist_ok=True)
        (tmp_path / path).write_text(text)
    with Server(lambda _: error(400)) as server, pytest.raises(sapwood.UsageError, match="no docs or code"):
        sapwood.build_skill(tmp_path / "solution", model="scripted", base_url=server.url)
