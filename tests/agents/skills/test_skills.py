"""Reading skills, choosing them, and fitting them into a brief."""

import os
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sapwood.agents.skills.origin import Marks, file_marks
from sapwood.agents.skills.reading import GENERAL, bundled_files, find_skills, read_skill
from sapwood.agents.skills.retrieval import choose, hidden_by, skill_set_of
from sapwood.agents.skills.skill_set import ROOM, SMALL_ROOM, HeldSkill, SkillSet
from sapwood.models.errors import RefusedError
from sapwood.task.files import FileRules
from sapwood.task.load import build_task

pytestmark = pytest.mark.quick

FIXTURE = Path(__file__).parents[2] / "fixtures/skill-1"
SPEED, LEARNING, SEARCH = "measuring-and-profiling", "ml-experiments", "heuristic-search"


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)


def task_of(goal, metric="score", **more):
    table = {"goal": goal, "metric": metric, "direction": "maximize", "evaluate": {"dev": "true"}}
    return build_task(table | more, {}, "a test")


def write(root, files):
    for path, text in files.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_bytes(text.encode() if isinstance(text, str) else text)


def found_in(root, folder="", hidden=lambda _: False):
    problems = []
    return list(find_skills(root, folder, hidden, problems.append)), problems


def test_skills_are_read_as_people_write_them_and_a_bad_one_stops_no_other(tmp_path):
    good = {
        "bare": "# Sorting tips\n\nUse radix sort.\n",
        "windows": "\ufeff---\r\nname: windows\r\ndescription: >\r\n  Two\r\n  lines\r\n---\r\nOne.\r\n---\r\nTwo.\r\n",
        "colon": "---\nname: Has Capitals\ndescription: Use when: it is slow\nmetadata:\n  version: 1.10\n---\nBody",
        "odd": "---\nname: 7\ndescription:\nmetadata: [a]\nallowed-tools: [Read]\n---\nBody",
    }
    bad = {
        "yaml": ("---\nname: [\n---\nBody", "not valid YAML"),
        "deep": (f"---\nname: {'[' * 2000}\n---\nBody", "not valid YAML"),
        "list": ("---\n- a\n---\nBody", "key: value"),
        "empty": ("\n", "empty"),
        "latin": (b"caf\xe9", "utf-8"),
        "large": ("x" * 200_001, "over 200,000 bytes"),
        "later": ("---\nmetadata:\n  sapwood-format: '2'\n---\nBody", "Upgrade Sapwood"),
    }
    texts = good | {name: text for name, (text, _) in bad.items()}
    write(tmp_path, {f".agents/skills/{name}/SKILL.md": text for name, text in texts.items()})
    skills, problems = found_in(tmp_path)
    assert [(each.name, each.description, each.body, each.metadata) for each in skills if each.scope == "project"] == [
        ("bare", "Sorting tips Use radix sort.", "# Sorting tips\n\nUse radix sort.", {}),
        ("has-capitals", "Use when: it is slow", "Body", {"version": "1.10"}),
        ("7", "Body", "Body", {}),
        ("windows", "Two lines", "One.\n---\nTwo.", {}),
    ]
    for problem, (name, (_, cause)) in zip(problems, sorted(bad.items()), strict=True):
        assert f"skills/{name}/SKILL.md" in problem and cause in problem


def test_the_nearest_skill_of_a_name_stands(tmp_path):
    homes = ["repo/task/.agents", "repo/.claude", "home/.config/sapwood", "home/.agents", "home/.claude"]
    write(tmp_path, {f"{home}/skills/{SEARCH}/SKILL.md": home for home in homes})
    skills, _ = found_in(tmp_path / "repo", "task")
    assert [each.body for each in skills[:5]] == homes
    assert [each.body for each in choose(skills, task_of("Find a heuristic."), Marks())] == homes[:1]


@pytest.mark.parametrize(
    ("goal", "metric", "fitting"),
    [
        ("Make count_primes in primes.py faster without changing its answers.", "seconds", [SPEED]),
        ("Cut the p99 latency of the JSON parser.", "ms", [SPEED]),
        ("Raise the accuracy of the digit classifier in model.py.", "accuracy", [LEARNING]),
        ("Improve the val_bpb that train.py prints.", "val_bpb", [LEARNING]),
        ("Pack 26 circles into a unit square so that the sum of their radii is largest.", "sum", [SEARCH]),
        ("Shorten the tours that tsp.cpp finds.", "length", [SEARCH]),
        ("Speed up the classifier and its predictions.", "score", [LEARNING, SPEED]),
        ("Raise the score.", "score", []),
        ("Make the failing tests pass, using the standard library only.", "passed", []),
        ("Shrink the JavaScript bundle.", "bytes", []),
        ("Rewrite the prompt so that the judge rates the summaries higher.", "rating", []),
        ("Shrink the bundle. Follow the ml-experiments skill.", "bytes", [LEARNING]),
    ],
)
def test_only_skills_that_fit_are_chosen(tmp_path, goal, metric, fitting):
    assert [each.name for each in choose(found_in(tmp_path)[0], task_of(goal, metric), Marks())] == fitting


def test_a_skill_for_use_on_request_is_chosen_only_by_name(tmp_path):
    write(tmp_path, {".agents/skills/deploy/SKILL.md": "---\ndisable-model-invocation: true\n---\nShip it."})
    skills, _ = found_in(tmp_path)
    assert not choose(skills, task_of("Shrink what we deploy."), Marks())
    assert choose(skills, task_of("Use the deploy skill."), Marks()) == skills[:1]


@pytest.mark.parametrize("name", [SPEED, LEARNING, SEARCH])
def test_a_general_skill_fits_a_brief_whole_and_gives_a_small_model_whole_lines(name):
    skill = read_skill(GENERAL / name, "general")
    shelf = SkillSet([HeldSkill(skill.name, skill.description, {"SKILL.md": skill.body})])
    assert skill.name == name and skill.body in shelf.brief()
    points = [text for text in shelf.brief(SMALL_ROOM, can_read=False).splitlines() if text.startswith("-")]
    assert len(points) >= 2 and points == skill.body.splitlines()[: len(points)]


@settings(derandomize=True, max_examples=150, deadline=None)
@given(
    st.lists(st.tuples(st.integers(1, 60), st.sampled_from(["word ", "a line\n", "x", "```\nx\n```\n"])), max_size=6),
    st.integers(1, 60),
    st.sampled_from([(ROOM, True), (SMALL_ROOM, False)]),
)
def test_a_brief_keeps_to_its_room_and_always_has_the_best_skill(bodies, times, kind):
    room, can_read = kind
    texts = [piece * count * times for count, piece in bodies]
    skills = [HeldSkill(f"{n}{'n' * times}", "d " * 500, {"SKILL.md": text}) for n, text in enumerate(texts)]
    brief = SkillSet(skills).brief(room, can_read=can_read)
    assert len(brief) <= room and brief.count("```") % 2 == 0
    assert f"### {skills[0].name}\n{texts[0][:1]}" in brief if skills else brief == ""
    assert can_read or "skill:" not in brief


def test_what_does_not_fit_is_read_on_demand_and_nothing_else_is():
    long = HeldSkill("long", "A long one.", {"SKILL.md": "A line.\n" * 900, "references/api.md": "The API."})
    shelf = SkillSet([long, HeldSkill("other", "Another.", {"SKILL.md": "Words. " * 900})])
    assert "[Read the rest in skill:long/SKILL.md]\n### skill:other/SKILL.md\nAnother.\n" in shelf.brief()
    assert shelf.read("skill:long/references/api.md") == "The API."
    assert shelf.read("skill:long/").split() == ["skill:long/SKILL.md", "skill:long/references/api.md"]
    for path in ("skill:long/../../eval.py", "skill:lo", "skill:/long"):
        with pytest.raises(RefusedError, match="there is no file"):
            shelf.read(path)


def test_bundled_files_hold_nothing_hidden_secret_or_from_outside_the_folder(tmp_path):
    root, skills = tmp_path / "repo", tmp_path / "repo/.agents/skills"
    write(tmp_path, {"outside/SKILL.md": "Outside.", "repo/held/SKILL.md": "Held.", "repo/open.md": "Open."})
    names = ["SKILL.md", "scripts/a.py", "answers.csv", ".env", "prod.env", ".git/config", "labels.txt"]
    write(skills, {f"one/{name}": name for name in names} | {"one/a.png": b"\x89\0", "hidden/SKILL.md": "Hidden."})
    links = {"out": tmp_path / "outside/SKILL.md", "folder": tmp_path / "outside", "up": "../../../open.md"}
    links |= {"key": ".env", "key2": "prod.env", "copy": "answers.csv", "loop": "loop", "fine": "scripts/a.py"}
    for name, target in links.items():
        (skills / "one" / name).symlink_to(target)
    os.mkfifo(skills / "one/pipe")
    (skills / "away").symlink_to(tmp_path / "outside")
    (skills / "held-out").symlink_to(root / "held")
    rules = FileRules(task_of("Goal", files={"hide": ["*.csv", "/held", ".agents/skills/hidden"]}), "", None)
    hidden = hidden_by(root, rules, [skills / "one/labels.txt"])
    found, problems = found_in(root, hidden=hidden)
    assert [each.name for each in found if each.scope == "project"] == ["one"]
    assert set(bundled_files(found[0], hidden)) == {"SKILL.md", "scripts/a.py", "fine"}
    assert len(problems) == 1 and "away/SKILL.md: it is a link that leads out" in problems[0]


def test_a_task_is_told_again_by_its_goal_its_history_or_its_files():
    def files(numbers):
        return file_marks(str(number).encode() for number in numbers)

    made = Marks.stored(Marks("goal", frozenset({"root"}), "tasks/a", files(range(5000))).metadata())
    other = Marks("other", frozenset({"else"}), "", files(range(4990, 9000)))
    assert len(made.files) == 200 and not made.came_from(other)
    assert made.came_from(replace(other, goal="goal"))
    assert made.came_from(replace(other, files=files(range(500, 5500))))
    assert made.came_from(replace(other, files=files(range(300))))
    assert made.came_from(replace(other, roots=made.roots))
    assert not made.came_from(replace(other, roots=made.roots, folder="tasks/ab"))
    assert not Marks.stored({}).came_from(other)


def test_a_skill_and_a_runs_copy_in_format_1_still_open():
    skill = read_skill(FIXTURE, "user")
    marks = Marks.stored(skill.metadata)
    assert skill.metadata["sapwood-format"] == "1" and "Worked, dev gain +4: Idea 1 — Lesson of 1" in skill.body
    assert marks.came_from(Marks(files=file_marks([b"VALUE = 1\n"])))
    assert skill_set_of(FIXTURE).read(f"skill:{skill.name}/SKILL.md") == skill.body


def test_words_shared_by_chance_are_no_fit(tmp_path):
    write(tmp_path, {".agents/skills/market-sizing-analysis/SKILL.md": "Estimate the revenue of a startup."})
    skills, _ = found_in(tmp_path)
    assert not choose(skills, task_of("Reduce the size of the Docker image."), Marks())
    assert choose(skills, task_of("Estimate revenue more closely."), Marks()) == skills[:1]
