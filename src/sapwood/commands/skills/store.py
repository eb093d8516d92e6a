"""List the skills, and keep the made ones."""

from datetime import UTC, datetime
from pathlib import Path

import yaml

from sapwood.agents.skills.origin import FORMAT, Marks, digest, marks_of
from sapwood.agents.skills.reading import find_skills, own_folder, slug
from sapwood.agents.skills.retrieval import choose, hidden_by
from sapwood.agents.skills.skill_set import MAIN
from sapwood.engine.project import find_project
from sapwood.errors import UsageError
from sapwood.store.record import Json
from sapwood.store.runs import Runs

SEAL = "  sapwood-seal: sha256-"


def listing(here: Path, task_file: Path | None) -> Json:
    problems: list[str] = []
    try:
        project = find_project(here, task_file, {})
    except UsageError as error:
        if task_file:
            raise
        found, fitting = list(find_skills(Runs.around(here).root, "", lambda _: False, problems.append)), None
        problems.append(f"No task to fit them to: {str(error).partition('. ')[0]}.")
    else:
        repository, rules = project.repository, project.rules()
        found = list(find_skills(repository.root, project.folder, hidden_by(repository.root, rules), problems.append))
        fitting = choose(found, project.task, marks_of(repository, rules, repository.resolve("HEAD")))
    nearest = {skill.name: skill for skill in reversed(found)}
    rows = [
        {
            "name": skill.name,
            "description": skill.description,
            "scope": skill.scope,
            "path": str(skill.folder / MAIN),
            "source": skill.metadata.get("sapwood-source"),
            "fits": None if fitting is None else skill in fitting,
            "shadowed": nearest[skill.name] is not skill,
        }
        for skill in [*(fitting or ()), *(skill for skill in found if skill not in (fitting or ()))]
    ]
    return {"skills": rows, "problems": problems}


def place_for(name: str, marks: Marks, *, force: bool) -> Path:
    """Where a new skill may go. It replaces only one that was made from the same source, and not edited since."""
    if not slug(name):
        raise UsageError(f"{name!r} can't name a skill. Give --name, with letters, digits and hyphens.")
    path = own_folder() / slug(name) / MAIN
    if path.exists() and not force:
        text = path.read_text(encoding="utf-8", errors="replace")
        before, _, after = text.partition(SEAL)
        seal, _, after = after.partition("\n")
        if seal != digest(before + after):
            raise UsageError(f"{path} holds edits of yours. Give another --name, or --force to overwrite them.")
        if not Marks.stored(next(yaml.load_all(before, yaml.BaseLoader))["metadata"]).came_from(marks):
            raise UsageError(f"{path} was made from another source. Give another --name, or --force to replace it.")
    return path


def save(path: Path, description: str, body: str, source: str, marks: Marks) -> Json:
    name, made = path.parent.name, datetime.now(UTC).isoformat(timespec="seconds")
    metadata = {"sapwood-format": str(FORMAT), "sapwood-source": source, "sapwood-made": made} | marks.metadata()
    front = {"name": name, "description": description, "metadata": metadata}
    before = "---\n" + yaml.safe_dump(front, sort_keys=False, allow_unicode=True, width=116)
    after = "---\n\n" + "\n".join(body.strip().splitlines()) + "\n"
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{MAIN}")
    draft.write_text(f"{before}{SEAL}{digest(before + after)}\n{after}", encoding="utf-8", errors="replace")
    draft.replace(path)
    return {"name": name, "description": description, "path": str(path), "source": source}
