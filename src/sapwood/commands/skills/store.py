"""List the skills, and keep the made ones."""

from datetime import UTC, datetime
from pathlib import Path

import yaml

from sapwood.agents.skills.origin import FORMAT, Marks, digest, marks_of
from sapwood.agents.skills.reading import Skill, find_skills, own_folder, slug
from sapwood.agents.skills.retrieval import choose, hidden_by
from sapwood.agents.skills.skill_set import MAIN
from sapwood.engine.project import find_project
from sapwood.errors import UsageError
from sapwood.store.documents import Json
from sapwood.store.runs import Runs

# The last line of a made skill's front matter. It holds a digest of the rest of the file, which shows any later edit.
DIGEST_LINE = "  sapwood-seal: sha256-"
YAML_WIDTH = 116


def list_skills(here: Path, task_file: Path | None) -> Json:
    """Every skill that can be found from here, led by those that fit the task, if there is one."""
    problems: list[str] = []
    try:
        project = find_project(here, task_file, {})
    except UsageError as error:
        if task_file:
            raise
        skills = list(find_skills(Runs.around(here).root, "", lambda _: False, problems.append))
        fitting = None
        problems.append(f"No task to fit them to: {_first_sentence(str(error))}.")
    else:
        repository = project.repository
        rules = project.rules()
        skills = list(find_skills(repository.root, project.folder, hidden_by(repository.root, rules), problems.append))
        marks = marks_of(repository, rules, repository.resolve("HEAD"))
        fitting = choose(skills, project.task, marks)
    return {"skills": _rows(skills, fitting), "problems": problems}


def _first_sentence(text: str) -> str:
    return text.partition(". ")[0]


def _rows(skills: list[Skill], fitting: list[Skill] | None) -> list[Json]:
    """`skills` are nearest first, and `fitting` is None where there is no task."""
    nearest: dict[str, Skill] = {}
    for skill in skills:
        nearest.setdefault(skill.name, skill)
    leading = fitting or []
    others = [skill for skill in skills if skill not in leading]
    rows = []
    for skill in leading + others:
        row = {
            "name": skill.name,
            "description": skill.description,
            "scope": skill.scope,
            "path": str(skill.folder / MAIN),
            "source": skill.metadata.get("sapwood-source"),
            "fits": None if fitting is None else skill in fitting,
            "shadowed": nearest[skill.name] is not skill,
        }
        rows.append(row)
    return rows


def path_for(name: str, marks: Marks, *, force: bool) -> Path:
    """Where a new skill may go. It replaces only one that was made from the same source, and not edited since."""
    folder_name = slug(name)
    if not folder_name:
        raise UsageError(f"{name!r} can't name a skill. Give --name, with letters, digits and hyphens.")
    path = own_folder() / folder_name / MAIN
    if path.exists() and not force:
        _check_replaceable(path, marks)
    return path


def _check_replaceable(path: Path, marks: Marks) -> None:
    text = path.read_text(encoding="utf-8", errors="replace")
    before, _, rest = text.partition(DIGEST_LINE)
    stored_digest, _, after = rest.partition("\n")
    if stored_digest != digest(before + after):
        raise UsageError(f"{path} holds edits of yours. Give another --name, or --force to overwrite them.")
    front_matter = next(yaml.load_all(before, yaml.BaseLoader))
    if not Marks.stored(front_matter["metadata"]).came_from(marks):
        raise UsageError(f"{path} was made from another source. Give another --name, or --force to replace it.")


def save(path: Path, description: str, body: str, source: str, marks: Marks) -> Json:
    name = path.parent.name
    metadata = {
        "sapwood-format": str(FORMAT),
        "sapwood-source": source,
        "sapwood-made": datetime.now(UTC).isoformat(timespec="seconds"),
        **marks.metadata(),
    }
    front_matter = {"name": name, "description": description, "metadata": metadata}
    before = "---\n" + yaml.safe_dump(front_matter, sort_keys=False, allow_unicode=True, width=YAML_WIDTH)
    after = "---\n\n" + "\n".join(body.strip().splitlines()) + "\n"
    text = f"{before}{DIGEST_LINE}{digest(before + after)}\n{after}"
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{MAIN}")
    draft.write_text(text, encoding="utf-8", errors="replace")
    draft.replace(path)
    return {"name": name, "description": description, "path": str(path), "source": source}
