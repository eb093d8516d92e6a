"""Choose the skills that fit a task, once, when its run begins."""

import json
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

STORED = "skills.json"
MAX_SKILLS = 6
NAMED, SAME_TASK = 2_000, 1_000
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
    return {re.sub(r"(?<=\w{3})(ations?|ings?|ers?|ed|es|e|(?<!s)s)$", "", word)[:7] for word in words}


def fit(skill: Skill, task: Task, marks: Marks) -> int:
    """Above zero if it fits. Long texts share words by chance, so they must share more."""
    asked, common = f"{task.goal[:4000]} {task.metric}", terms(COMMON)
    if re.search(rf"\b{skill.name}`? skill|\bskill:? ?`?{skill.name}(?![\w-])", asked.lower()):
        return NAMED
    # The skill named sapwood tells a coding agent how to start runs, which is no use inside one.
    if skill.on_request or skill.name == "sapwood":
        return 0
    if Marks.stored(skill.metadata).came_from(marks):
        return SAME_TASK
    wanted, about = terms(asked) - common, terms(f"{skill.name} {skill.description}") - common
    # One word of a long name says little.
    keys = terms(f"{skill.name * (skill.name.count('-') < 2)} {skill.metadata.get('keywords', '')}")
    by_chance = len(wanted) * len(about) // 200
    return 2 * len(wanted & keys) + max(0, len(wanted & about - keys) - by_chance) - 1 - len(wanted) // 100


def choose(skills: Iterable[Skill], task: Task, marks: Marks) -> list[Skill]:
    """Best first. Of two with one name, the nearer stands."""
    named: dict[str, Skill] = {}
    for skill in skills:
        named.setdefault(skill.name, skill)
    fits = {name: fit(skill, task, marks) for name, skill in named.items()}
    return [named[name] for name in sorted(fits, key=lambda name: -fits[name])[:MAX_SKILLS] if fits[name] > 0]


def hidden_by(root: Path, rules: FileRules, outside: Iterable[Path] = ()) -> Hidden:
    """A path is hidden if it is so as written, or where its links lead."""
    elsewhere = [path.resolve() for path in outside]

    def hidden(path: Path) -> bool:
        real = Path(os.path.realpath(path))
        inside = (each.relative_to(root).as_posix() for each in (path, real) if each.is_relative_to(root))
        return any(rules.hidden(each) or is_junk(each) for each in inside) or any(map(real.is_relative_to, elsewhere))

    return hidden


def hiding_own_skills(checkout: Checkout, rules: FileRules, baseline: str) -> Task:
    """For a benchmark: a skill made from the task and kept in its repository would be in every workspace."""
    task, root, marks = rules.task, checkout.root, marks_of(checkout, rules, baseline)
    own = {
        pattern(os.path.relpath(skill.folder.resolve(), root / rules.folder))
        for skill in find_skills(root, rules.folder, hidden_by(root, rules), lambda _: None)
        if skill.folder.resolve().is_relative_to(root) and Marks.stored(skill.metadata).came_from(marks)
    }
    return task.model_copy(update={"files": task.files.model_copy(update={"hide": [*task.files.hide, *sorted(own)]})})


def stock(
    run: Path,
    checkout: Checkout,
    rules: FileRules,
    baseline: str,
    outside: Iterable[Path],
    secrets: Secrets,
    tell: Callable[[str], None],
) -> None:
    """Copy the skills that fit into a run's folder. `outside` is what is hidden beyond the repository."""
    marks, hidden = marks_of(checkout, rules, baseline), hidden_by(checkout.root, rules, outside)
    skills = list(find_skills(checkout.root, rules.folder, hidden, tell))
    # Only an ordinary run's id is its time of day. A named one is a benchmark or an episode.
    if not re.match(r"\d{8}-\d{6}-", run.name):
        own = [skill for skill in skills if Marks.stored(skill.metadata).came_from(marks)]
        skills = [skill for skill in skills if skill not in own]
        if own:
            tell(f"Left out, as made from this task: {', '.join(skill.name for skill in own)}")
    shelved = []
    for skill in choose(skills, rules.task, marks):
        files = bundled_files(skill, hidden) | {MAIN: skill.body}
        files = {path: secrets.redact(text) for path, text in files.items()}
        shelved.append(HeldSkill(skill.name, secrets.redact(skill.description), files))
    if shelved:
        tell(f"Skills: {', '.join(skill.name for skill in shelved)}")
    draft = run / f".{STORED}"
    draft.write_text(json.dumps([asdict(skill) for skill in shelved]))
    draft.replace(run / STORED)


def skill_set_of(run: Path) -> SkillSet:
    stored = run / STORED
    return SkillSet([HeldSkill(**each) for each in json.loads(stored.read_text())] if stored.exists() else [])
