"""Find skills, and read them as people really write them."""

import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import yaml

from sapwood.agents.skills.origin import FORMAT
from sapwood.agents.skills.skill_set import MAIN
from sapwood.task.files import is_secret
from sapwood.text import one_line

SHARED_FOLDERS = (".agents/skills", ".claude/skills")
GENERAL = Path(__file__).with_name("general")
MAX_FILE_BYTES = 200_000
MAX_SKILL_BYTES = 2_000_000
MAX_FILES = 500
# The format's own limits.
MAX_NAME_CHARACTERS = 64
MAX_DESCRIPTION_CHARACTERS = 1024
# A skill with no description is described by this much of its body.
OPENING_CHARACTERS = 300
FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?)^(?:---|\.\.\.)[ \t]*$", re.DOTALL | re.MULTILINE)
# Other clients take `description: Use when: ...`, which is not YAML.
UNQUOTED_DESCRIPTION = re.compile(r"^description: +(?![\"'|>\[{])(?=.*: )", re.MULTILINE)

# Whether a path must be kept from agents.
Hidden = Callable[[Path], bool]


@dataclass(frozen=True)
class Skill:
    name: str
    description: str
    body: str
    metadata: dict[str, str]
    folder: Path
    # Where it was found, such as "project", "user" or "general".
    scope: str
    # Its author wants it used only when it is asked for by name.
    on_request: bool


def own_folder() -> Path:
    """Where made skills go: outside every repository, where no workspace can show them."""
    config_home = os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config"
    return Path(config_home, "sapwood", "skills")


def slug(text: str) -> str:
    words = re.findall(r"[^\W_]+", text.lower())
    return "-".join(words)[:MAX_NAME_CHARACTERS].rstrip("-")


def find_skills(root: Path, folder: str, hidden: Hidden, tell: Callable[[str], None]) -> Iterator[Skill]:
    """Nearest first. Two may share a name. One that can't be read is told of, and the rest go on."""
    for place, scope in _places_to_look(root, Path(folder)).items():
        for path in sorted(place.glob(f"*/{MAIN}")):
            try:
                if scope == "project" and not Path(os.path.realpath(path)).is_relative_to(root):
                    raise ValueError("it is a link that leads out of the repository")
                if not hidden(path):
                    yield read_skill(path.parent, scope)
            except (ValueError, OSError) as problem:
                tell(f"Skipped the skill {path}: {problem}.")


def _places_to_look(root: Path, folder: Path) -> dict[Path, str]:
    """Each folder of skills, nearest first, with its scope."""
    scopes = {}
    for parent in (folder, *folder.parents):
        for name in SHARED_FOLDERS:
            scopes[root / parent / name] = "project"
    scopes[own_folder()] = "user"
    for name in SHARED_FOLDERS:
        scopes[Path.home() / name] = "user"
    scopes[GENERAL] = "general"
    return scopes


def read_skill(folder: Path, scope: str) -> Skill:
    """Raises `ValueError` with the reason, if the skill can't be used."""
    front_matter, text = _split_front_matter(text_in(folder, folder / MAIN))
    fields = _string_values(front_matter)
    metadata = _string_values(front_matter.get("metadata"))
    written_format = metadata.get("sapwood-format", "1")
    known_formats = [str(number) for number in range(1, FORMAT + 1)]
    if written_format not in known_formats:
        raise ValueError(f"it is in format {written_format}. Upgrade Sapwood to read it")
    body = text.strip() or fields.get("description")
    if not body:
        raise ValueError("it is empty")
    description = fields.get("description") or body[:OPENING_CHARACTERS].replace("#", "")
    return Skill(
        name=slug(fields.get("name", "")) or slug(folder.name) or "skill",
        description=one_line(description, MAX_DESCRIPTION_CHARACTERS),
        body=body,
        metadata=metadata,
        folder=folder,
        scope=scope,
        on_request=fields.get("disable-model-invocation", "").lower() == "true",
    )


def _split_front_matter(text: str) -> tuple[dict[str, Any], str]:
    """The front matter, which may be empty, and the text after it."""
    match = FRONT_MATTER.match(text)
    if not match:
        return {}, text
    source = UNQUOTED_DESCRIPTION.sub("description: >-\n ", match[1])
    try:
        # This loader keeps every value a string, as the format has them.
        front_matter = yaml.load(source, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise ValueError(f"its front matter is not valid YAML ({getattr(error, 'problem', error)})") from None
    if not isinstance(front_matter, dict | None):
        raise ValueError("its front matter must be lines of `key: value`")
    return front_matter or {}, text[match.end() :]


def text_in(folder: Path, path: Path) -> str:
    real_path = Path(os.path.realpath(path))
    real_folder = os.path.realpath(folder)
    is_inside = real_path.is_relative_to(real_folder)
    if not is_inside or is_private(real_path.relative_to(real_folder)) or not real_path.is_file():
        raise ValueError("it is not a plain file inside its own folder")
    if real_path.stat().st_size > MAX_FILE_BYTES:
        raise ValueError(f"it is over {MAX_FILE_BYTES:,} bytes")
    return real_path.read_text(encoding="utf-8-sig")


def is_private(path: Path) -> bool:
    return is_secret(path.name) or any(part.startswith(".") for part in path.parts)


def bundled_files(skill: Skill, hidden: Hidden) -> dict[str, str]:
    """The text files in its folder, as far as the limits go."""
    files = {}
    room = MAX_SKILL_BYTES
    paths = (path for path in skill.folder.rglob("*") if not is_private(path.relative_to(skill.folder)))
    for path in sorted(islice(paths, MAX_FILES)):
        try:
            if hidden(path):
                continue
            text = text_in(skill.folder, path)
        except (ValueError, OSError):
            continue
        if len(text) <= room and "\0" not in text:
            files[path.relative_to(skill.folder).as_posix()] = text
            room -= len(text)
    return files


def _string_values(table: object) -> dict[str, str]:
    if not isinstance(table, dict):
        return {}
    return {key: value for key, value in table.items() if isinstance(value, str)}
