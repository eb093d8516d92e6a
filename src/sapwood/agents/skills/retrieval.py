"""Choose the skills that fit a task, once, when its run begins."""

import json
import logging
import os
import re
from collections.abc import Callable, Iterable
from dataclasses import asdict
from pathlib import Path

from sapwood.agents.skills.origin import Checkout, Marks, marks_of
from sapwood.agents.skills.reading import Hidden, Skill, bundled_files, find_skills
from sapwood.agents.skills.skill_set import MAIN, HeldSkill, SkillSet
from sapwood.task.files import FileRules, is_junk
from sapwood.task.formats.common import pattern
from sapwood.task.schema import Task
from sapwood.task.secrets import Secrets

logger = logging.getLogger(__name__)

STORED = "skills.json"
MAX_SKILLS = 6
# The fit of a skill that the goal asks for, and of one made from the same task. Both outrank shared words.
NAMED_FIT = 2_000
SAME_TASK_FIT = 1_000
MAX_GOAL_CHARACTERS = 4000
STEM_LETTERS = 7
ENDING = re.compile(r"(?<=\w{3})(ations?|ings?|ers?|ed|es|e|(?<!s)s)$")
KEYWORD_WEIGHT = 2
# One word of a longer name says little.
MAX_WORDS_IN_TELLING_NAME = 2
# Of this many pairs of words from a goal and a description, one matches by chance.
PAIRS_PER_CHANCE_MATCH = 200
# For this many words in a goal, a skill needs one more point.
GOAL_WORDS_PER_POINT = 100
# Only an ordinary run's id is its time of day. A named one is a benchmark or an episode.
ORDINARY_RUN_ID = re.compile(r"\d{8}-\d{6}-")
# Words of any task or any description, which tell nothing of a fit.
COMMON = """about add after all also and any are ask before best better but can change code create data does each
earlier fail file find for from get give goal has have help higher how improve include into its keep learned lessons
library lower make maximize measure metric minimize model more most must need new not one only other output over pass
project python raise read reduce repository result run sapwood score set should skill standard such task test than
that the their them then these they this time tool under use used user using want was what when where which while will
with without work write you your"""


def terms(text: str) -> set[str]:
    """Words without their endings, so that "profiling" meets "profiles"."""
    words = re.findall(r"[^\W\d_]{3,}", text.lower())
    return {ENDING.sub("", word)[:STEM_LETTERS] for word in words}


def fit(skill: Skill, task: Task, marks: Marks) -> int:
    """Above zero if it fits."""
    goal = f"{task.goal[:MAX_GOAL_CHARACTERS]} {task.metric}"
    if re.search(rf"\b{skill.name}`? skill|\bskill:? ?`?{skill.name}(?![\w-])", goal.lower()):
        return NAMED_FIT
    # The skill named sapwood tells a coding agent how to start runs, which is no use inside one.
    if skill.on_request or skill.name == "sapwood":
        return 0
    if _is_made_from(skill, marks):
        return SAME_TASK_FIT
    return _fit_by_words(skill, goal)


def _fit_by_words(skill: Skill, goal: str) -> int:
    """Points for the words shared with the goal. Long texts share words by chance, so they must share more."""
    common = terms(COMMON)
    goal_words = terms(goal) - common
    description_words = terms(f"{skill.name} {skill.description}") - common
    keywords = terms(skill.metadata.get("keywords", ""))
    if len(skill.name.split("-")) <= MAX_WORDS_IN_TELLING_NAME:
        keywords |= terms(skill.name)

    keyword_matches = len(goal_words & keywords)
    other_matches = len(goal_words & (description_words - keywords))
    by_chance = len(goal_words) * len(description_words) // PAIRS_PER_CHANCE_MATCH
    points = KEYWORD_WEIGHT * keyword_matches + max(0, other_matches - by_chance)
    threshold = 1 + len(goal_words) // GOAL_WORDS_PER_POINT
    return points - threshold


def _is_made_from(skill: Skill, task: Marks) -> bool:
    return Marks.stored(skill.metadata).came_from(task)


def choose(skills: Iterable[Skill], task: Task, marks: Marks) -> list[Skill]:
    """Best first. Of two with one name, the nearer stands."""
    by_name: dict[str, Skill] = {}
    for skill in skills:
        by_name.setdefault(skill.name, skill)
    fits = {name: fit(skill, task, marks) for name, skill in by_name.items()}
    logger.debug("How well each skill fits the task: %s", fits)
    fitting = [skill for skill in by_name.values() if fits[skill.name] > 0]
    fitting.sort(key=lambda skill: fits[skill.name], reverse=True)
    return fitting[:MAX_SKILLS]


def hidden_by(root: Path, rules: FileRules, outside: Iterable[Path] = ()) -> Hidden:
    """A path is hidden if it is so as written, or where its links lead."""
    hidden_elsewhere = [path.resolve() for path in outside]

    def hidden_in_repository(path: Path) -> bool:
        if not path.is_relative_to(root):
            return False
        relative = path.relative_to(root).as_posix()
        return rules.hidden(relative) or is_junk(relative)

    def hidden(path: Path) -> bool:
        real_path = Path(os.path.realpath(path))
        if hidden_in_repository(path) or hidden_in_repository(real_path):
            return True
        return any(real_path.is_relative_to(top) for top in hidden_elsewhere)

    return hidden


def hiding_own_skills(checkout: Checkout, rules: FileRules, baseline: str) -> Task:
    """For a benchmark: a skill made from the task and kept in its repository would be in every workspace."""
    root = checkout.root
    marks = marks_of(checkout, rules, baseline)
    patterns = set()
    for skill in find_skills(root, rules.folder, hidden_by(root, rules), tell=lambda _: None):
        real_folder = skill.folder.resolve()
        if real_folder.is_relative_to(root) and _is_made_from(skill, marks):
            patterns.add(pattern(os.path.relpath(real_folder, root / rules.folder)))
    task = rules.task
    files = task.files.model_copy(update={"hide": [*task.files.hide, *sorted(patterns)]})
    return task.model_copy(update={"files": files})


def copy_into_run(
    run: Path,
    checkout: Checkout,
    rules: FileRules,
    baseline: str,
    outside: Iterable[Path],
    secrets: Secrets,
    tell: Callable[[str], None],
) -> None:
    """Copy the skills that fit into a run's folder. `outside` is what is hidden beyond the repository."""
    marks = marks_of(checkout, rules, baseline)
    hidden = hidden_by(checkout.root, rules, outside)
    skills = list(find_skills(checkout.root, rules.folder, hidden, tell))
    if not ORDINARY_RUN_ID.match(run.name):
        own = [skill for skill in skills if _is_made_from(skill, marks)]
        skills = [skill for skill in skills if skill not in own]
        if own:
            tell(f"Left out, as made from this task: {', '.join(skill.name for skill in own)}")
    copies = [_redacted_copy(skill, hidden, secrets) for skill in choose(skills, rules.task, marks)]
    if copies:
        tell(f"Skills: {', '.join(skill.name for skill in copies)}")
    temporary = run / f".{STORED}"
    temporary.write_text(json.dumps([asdict(skill) for skill in copies]))
    temporary.replace(run / STORED)


def _redacted_copy(skill: Skill, hidden: Hidden, secrets: Secrets) -> HeldSkill:
    files = bundled_files(skill, hidden) | {MAIN: skill.body}
    redacted = {path: secrets.redact(text) for path, text in files.items()}
    return HeldSkill(skill.name, secrets.redact(skill.description), redacted)


def skill_set_of(run: Path) -> SkillSet:
    """The skills that were copied into a run's folder."""
    stored = run / STORED
    if not stored.exists():
        return SkillSet()
    return SkillSet([HeldSkill(**fields) for fields in json.loads(stored.read_text())])
