"""Find skills, and read them as people really write them."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import yaml

from sapwood.agents.skills.origin import FORMAT
from sapwood.agents.skills.skill_set import MAIN
from sapwood.task.files import is_secret
from sapwood.text import one_line

SHARED_FOLDERS = (".agents/skills", ".claude/skills")
GENERAL = Path(__file__).with_name("general")
MAX_FILE_BYTES, MAX_SKILL_BYTES, MAX_FILES = 200_000, 2_000_000, 500
FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?)^(?:---|\.\.\.)[ \t]*$", re.DOTALL | re.MULTILINE)
# Other clients take `description: Use when: ...`, which is not YAML.
UNQUOTED = re.compile(r"^description: +(?![\"'|>\[{])(?=.*: )", re.MULTILINE)

# Whether a path must be kept from agents.
Hidden = Callable[[Path], bool]


@dataclass(frozen=True)
class Skill:
    name: str
    description: str
    body: str
    metadata: dict[str, str]
    folder: Path
    scope: str
    # Its author wants it used only when it is asked for by name.
    on_request: bool


def own_folder() -> Path:
    """Where made skills go: outside every repository, where no workspace can show them."""
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "sapwood", "skills")


def slug(text: str) -> str:
    return "-".join(re.findall(r"[^\W_]+", text.lower()))[:64].rstrip("-")


def find_skills(root: Path, folder: str, hidden: Hidden, tell: Callable[[str], None]) -> Iterator[Skill]:
    """Nearest first. Two may share a name. One that can't be read is told of, and the rest go on."""
    places = [root / each for each in (Path(folder), *Path(folder).parents)]
    homes = {place / name: "project" for place in places for name in SHARED_FOLDERS}
    homes |= dict.fromkeys([own_folder(), *(Path.home() / name for name in SHARED_FOLDERS)], "user")
    for home, scope in (homes | {GENERAL: "general"}).items():
        for path in sorted(home.glob(f"*/{MAIN}")):
            try:
                if scope == "project" and not Path(os.path.realpath(path)).is_relative_to(root):
                    raise ValueError("it is a link that leads out of the repository")
                if not hidden(path):
                    yield read_skill(path.parent, scope)
            except (ValueError, OSError) as problem:
                tell(f"Skipped the skill {path}: {problem}.")


def read_skill(folder: Path, scope: str) -> Skill:
    text, front = text_in(folder, folder / MAIN), None
    if found := FRONT_MATTER.match(text):
        text = text[found.end() :]
        try:
            # This loader keeps every value a string, as the format has them.
            front = yaml.load(UNQUOTED.sub("description: >-\n ", found[1]), yaml.BaseLoader)
        except (yaml.YAMLError, RecursionError) as error:
            raise ValueError(f"its front matter is not valid YAML ({getattr(error, 'problem', error)})") from None
        if not isinstance(front, dict | None):
            raise ValueError("its front matter must be lines of `key: value`")
    fields, metadata = _strings(front), _strings((front or {}).get("metadata"))
    if metadata.get("sapwood-format", "1") not in map(str, range(1, FORMAT + 1)):
        raise ValueError(f"it is in format {metadata['sapwood-format']}. Upgrade Sapwood to read it")
    if not (body := text.strip() or fields.get("description")):
        raise ValueError("it is empty")
    description = one_line(fields.get("description") or body[:300].replace("#", ""), 1024)
    name = slug(fields.get("name", "")) or slug(folder.name) or "skill"
    on_request = fields.get("disable-model-invocation", "").lower() == "true"
    return Skill(name, description, body, metadata, folder, scope, on_request)


def text_in(folder: Path, path: Path) -> str:
    real, home = Path(os.path.realpath(path)), os.path.realpath(folder)
    if not real.is_relative_to(home) or is_private(real.relative_to(home)) or not real.is_file():
        raise ValueError("it is not a plain file inside its own folder")
    if real.stat().st_size > MAX_FILE_BYTES:
        raise ValueError(f"it is over {MAX_FILE_BYTES:,} bytes")
    return real.read_text(encoding="utf-8-sig")


def is_private(path: Path) -> bool:
    return is_secret(path.name) or any(part.startswith(".") for part in path.parts)


def bundled_files(skill: Skill, hidden: Hidden) -> dict[str, str]:
    """The text files in its folder, as far as the limits go."""
    files, room = {}, MAX_SKILL_BYTES
    paths = (path for path in skill.folder.rglob("*") if not is_private(path.relative_to(skill.folder)))
    for path in sorted(islice(paths, MAX_FILES)):
        with suppress(ValueError, OSError):
            if not hidden(path) and len(text := text_in(skill.folder, path)) <= room and "\0" not in text:
                files[path.relative_to(skill.folder).as_posix()], room = text, room - len(text)
    return files


def _strings(table: object) -> dict[str, str]:
    return {key: value for key, value in table.items() if isinstance(value, str)} if isinstance(table, dict) else {}
