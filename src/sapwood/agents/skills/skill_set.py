"""The skills that a run holds: the best go into each brief, and the rest are read on demand."""

from dataclasses import dataclass, field

from sapwood.models.errors import RefusedError
from sapwood.text import list_some, one_line

SCHEME = "skill:"
MAIN = "SKILL.md"
# Characters of a brief: for an agent that can read on, for a program that can't, and for a small model.
ROOM, COMMAND_ROOM, SMALL_ROOM = 1_800, 8_000, 600
HEADING = "## Skills\nAdvice from outside this run. The task and your own measurements outrank it.\n"
# A shorter start of a skill says too little.
LEAST = 300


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
        """A section of at most `room` characters, which stays the same all through a run."""
        room -= len(HEADING) + 1
        entries = [f"### {SCHEME}{each.name}/{MAIN}\n{one_line(each.description, 110)}\n" for each in self.skills]
        entries = [entry * can_read for entry in entries]
        while sum(map(len, entries)) > room * 2 // 3:
            entries.pop()
        for index, skill in enumerate(self.skills[: len(entries)]):
            left = room - sum(map(len, entries)) + len(entries[index])
            entries[index] = _quoted(skill, left, can_read) or entries[index]
        return f"{HEADING}{''.join(entries)}\n" if any(entries) else ""

    def read(self, path: str) -> str:
        files = {f"{SCHEME}{each.name}/{name}": text for each in self.skills for name, text in each.files.items()}
        if path in files:
            return files[path]
        folder = path if path == SCHEME else f"{path.rstrip('/')}/"
        if inside := [name for name in files if name.startswith(folder)]:
            return "\n".join(inside)
        raise RefusedError(f"there is no file {path}. The skills' files are: {list_some(list(files), 30) or 'none'}.")


def _quoted(skill: HeldSkill, room: int, can_read: bool) -> str:
    """The whole skill, else as many of its first lines as fit."""
    home = f"{SCHEME}{skill.name}/"
    head = f"### {skill.name}" + f" (read its files under {home})" * (can_read and len(skill.files) > 1)
    if len(text := f"{head}\n{skill.files[MAIN]}\n") <= room:
        return text
    tail = f"\n[Read the rest in {home}{MAIN}]\n" if can_read else "\n"
    if (room := room - len(tail) - len("\n```")) < LEAST:
        return ""
    end = text.rfind("\n", room // 2, room)
    start = text[: end if end > 0 else room].rstrip()
    # A code block that was left open would swallow the rest of the brief.
    return start + "\n```" * (start.count("```") % 2) + tail
