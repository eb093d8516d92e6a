"""List, build and distil skills."""

import os

from sapwood.api.common import Place, Progress, folder_of, opened, outside_any_loop, path_of, silent
from sapwood.errors import UsageError
from sapwood.store.documents import Json


def skills(task: Place | None = None, *, repo: Place = ".") -> Json:
    """The skills that a run here would find, those that fit its task first, and what could not be read."""
    from sapwood.commands.skills.store import list_skills

    return list_skills(folder_of(repo), path_of(task))


def build_skill(
    source: Place = ".",
    *,
    name: str | None = None,
    model: str | None = None,
    base_url: str | None = None,
    force: bool = False,
    progress: Progress = silent,
) -> Json:
    """Have a model write a skill from a repository, or from a folder of docs."""
    from sapwood.agents.llm.teacher import Teacher
    from sapwood.commands.skills.making import build

    outside_any_loop()
    model = model or os.environ.get("SAPWOOD_MODEL")
    if not model:
        raise UsageError("A model writes the skill. Give --model, such as anthropic:NAME or local.")
    return build(folder_of(source), name, Teacher(model, base_url, progress), force=force)


def distil_skill(
    run: str | None = None,
    *,
    repo: Place = ".",
    name: str | None = None,
    model: str | None = None,
    base_url: str | None = None,
    force: bool = False,
    progress: Progress = silent,
) -> Json:
    """Turn a run's insights into a skill that later runs recall: by rule, or with a model if one is given."""
    from sapwood.agents.llm.teacher import Teacher
    from sapwood.commands.skills.making import distil

    outside_any_loop()
    with opened(repo, run) as stored:
        teacher = Teacher(model, base_url, progress) if model else None
        return distil(stored, name, teacher, force=force)
