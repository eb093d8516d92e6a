"""The skills that a run holds: the best go into each brief, and the rest are read on demand."""

from dataclasses import dataclass, field

from sapwood.models.errors import RefusedError
from sapwood.text import list_some, one_line

SCHEME = "skill:"
MAIN = "SKILL.md"
# Characters of a brief: for an agent that can read on, for a program that can't, and for a small model.
ROOM = 1_800
COMMAND_ROOM = 8_000
SMALL_ROOM = 600
HEADING = "## Skills\nAdvice from outside this run. The task and your own measurements outrank it.\n"
# A shorter start of a skill says too little.
MIN_EXCERPT_CHARACTERS = 300
DESCRIPTION_CHARACTERS = 110
FENCE = "```"
CLOSING_FENCE = f"\n{FENCE}"


@dataclass(frozen=True)
class HeldSkill:
    name: str
    description: str
    # The text of each file, by its path in the skill's folder. MAIN has no front matter.
    files: dict[str, str]


@dataclass(frozen=True)
class SkillSet:
    """Copies in memory, best fit first, so that no path which an agent gives ever reaches the disk."""

    skills: list[HeldSkill] = field(default_factory=list)

    def brief(self, room: int = ROOM, *, can_read: bool = True) -> str:
        """A section of at most `room` characters, which stays the same all through a run.

        Each skill starts as a pointer to its file. Then, best first, a skill's own text replaces that where it fits.
        """
        room -= len(HEADING) + len("\n")
        # A pointer is no use to an agent that can't follow it.
        entries = [_pointer(skill) if can_read else "" for skill in self.skills]
        room_for_pointers = room * 2 // 3
        while _total_length(entries) > room_for_pointers:
            entries.pop()
        for index, skill in enumerate(self.skills[: len(entries)]):
            used_by_others = _total_length(entries) - len(entries[index])
            if excerpt := _excerpt(skill, room - used_by_others, can_read):
                entries[index] = excerpt
        if not any(entries):
            return ""
        return f"{HEADING}{''.join(entries)}\n"

    def read(self, path: str) -> str:
        """A file's text, or a list of the files in a folder."""
        files = {}
        for skill in self.skills:
            for name, text in skill.files.items():
                files[_folder_of(skill) + name] = text
        if path in files:
            return files[path]
        folder = path if path == SCHEME else f"{path.rstrip('/')}/"
        if inside := [name for name in files if name.startswith(folder)]:
            return "\n".join(inside)
        available = list_some(list(files), 30) or "none"
        raise RefusedError(f"there is no file {path}. The skills' files are: {available}.")


def _total_length(entries: list[str]) -> int:
    return sum(map(len, entries))


def _folder_of(skill: HeldSkill) -> str:
    return f"{SCHEME}{skill.name}/"


def _pointer(skill: HeldSkill) -> str:
    return f"### {_folder_of(skill)}{MAIN}\n{one_line(skill.description, DESCRIPTION_CHARACTERS)}\n"


def _excerpt(skill: HeldSkill, room: int, can_read: bool) -> str:
    """The whole skill, else as many of its first lines as fit, else nothing."""
    heading = f"### {skill.name}"
    if can_read and len(skill.files) > 1:
        heading += f" (read its files under {_folder_of(skill)})"
    text = f"{heading}\n{skill.files[MAIN]}\n"
    if len(text) <= room:
        return text

    ending = "\n"
    if can_read:
        ending += f"[Read the rest in {_folder_of(skill)}{MAIN}]\n"
    room -= len(ending) + len(CLOSING_FENCE)
    if room < MIN_EXCERPT_CHARACTERS:
        return ""
    line_end = text.rfind("\n", room // 2, room)
    cut = line_end if line_end > 0 else room
    excerpt = text[:cut].rstrip()
    # A code block that was left open would swallow the rest of the brief.
    if excerpt.count(FENCE) % 2 == 1:
        excerpt += CLOSING_FENCE
    return excerpt + ending
