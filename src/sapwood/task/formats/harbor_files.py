"""Decide which files of a Harbor task may be edited, so that its scoring harness is never among them."""

import posixpath
import re
from collections.abc import Iterable

from sapwood.task.formats.common import Table, pattern, text_of
from sapwood.task.formats.harbor_image import CODE, Image, Name
from sapwood.task.formats.harbor_instruction import Says, statements
from sapwood.task.formats.harbor_solution import written_by_solution
from sapwood.task.formats.harbor_verifier import Verifier

HARNESS_NAME = re.compile(
    r"(?:^|[_.-])(?:eval(?:uat[a-z]+)?|grade|grader|grading|score|scorer|scoring|bench(?:marks?)?|judge|check(?:er|s)?|"
    r"verif(?:y|ier)|validat(?:e|or)|harness|driver|measure|metrics?|rewards?|tests?|conftest|expected|golden)($|[_.-])",
    re.IGNORECASE,
)
HARNESS_FOLDER = re.compile(r"/(tests?|eval|evaluation|harness|bench|benchmarks?|grader|judge|scoring|verifier)/")
HEADER = re.compile(r"\.(h|hpp|cuh)$")
WRITING = re.compile(r"""["'][wa]b?["']|dump|save|write|to_csv|output|>""", re.IGNORECASE)


class FileChoice:
    def __init__(self, image: Image) -> None:
        self._image = image
        self._verifier = Verifier(image)
        self._reached = self._verifier.reached()
        self._said = statements(text_of(image.folder / "instruction.md"), image)
        self._solved = written_by_solution(image)
        self._forbidden = self._exactly(Says.READ_ONLY)
        self._asked = self._changeable(self._exactly(Says.IMPROVE))
        # "The other files in /app" is about the whole folder, and says nothing of any one file.
        self._forbidden_folders = [name for name in self._names(Says.READ_ONLY) if self._is_part(name)]

    def table(self) -> Table:
        """`edit` and `protect` as a task file holds them. `edit` is empty where only the user can tell."""
        rule = [name for name in self._names(Says.EDITABLE) if name.exact or self._is_part(name)]
        if rule:
            return self._by_rule(rule)
        targets = self._targets()
        rest = self._verifier.reached(without=targets)
        if any(map(self._image.is_code, rest)):
            # Nothing else, since a new file beside a harness can stand in for one that it imports or builds with.
            return self._table(map(pattern, sorted(self._beside_harness(targets, rest))), targets)
        return self._table([f"/{self._image.source}"], targets, rest if targets & self._image.files else ())

    def candidates(self) -> list[str]:
        """What the user might mean to improve, the likeliest first."""
        named = self._exactly(*Says)
        found = self._changeable(self._reached) or self._changeable(self._image.files)
        return sorted(found, key=lambda path: (self._is_harness(path), path not in named, path))

    def _by_rule(self, rule: list[Name]) -> Table:
        listed = self._listed(rule)
        doubted = self._doubted(listed)
        if doubted and listed.isdisjoint(self._firmly(Says.EDITABLE)):
            return self._table([], set())
        listed -= doubted
        edit = [pattern(path) for path in sorted(listed)]
        harness: set[str] = set()
        for folder in (name for name in rule if not name.exact):
            inside = self._changeable(folder.files)
            if folder.files and not inside:
                continue
            work = (listed | self._targets()) or self._only_choice_in(inside)
            own_work = {path for path in work if path in inside or _is_under(path, folder)}
            scoring = set(filter(self._has_content, inside & self._verifier.reached(without=work)))
            if not own_work and not all(map(self._is_harness, scoring)):
                # Any of them could be the work, and any could compute the score.
                return self._table([], set())
            listed |= own_work
            harness |= scoring
            if any(map(self._image.is_code, scoring)):
                # Not the folder, since a new file there can stand in for one of the harness's.
                rest = {path for path in inside - scoring if not self._is_harness(path)}
                new = {path for path in self._new_files() if _is_under(path, folder)}
                edit += map(pattern, sorted(own_work | rest | new))
            else:
                edit += folder.patterns
        return self._table(edit, listed, harness)

    def _listed(self, rule: list[Name]) -> set[str]:
        listed = self._changeable(path for name in rule if name.exact for path in name.files)
        # An instruction may have the working directory wrong.
        meant = self._changeable(path for name in rule if len(name.namesakes) == 1 for path in name.namesakes)
        return listed | {path for path in meant if not self._is_harness(path)}

    def _doubted(self, listed: set[str]) -> set[str]:
        """What only a loose wording opens, though it could be part of the harness."""
        targets = self._targets()
        loose = (listed & self._reached) - self._firmly(Says.EDITABLE) - targets
        if targets & self._reached and targets.isdisjoint(listed):
            # The other evidence is all for another file.
            return loose
        return {path for path in loose if self._is_harness(path) or self._is_above_others(path, listed)}

    def _is_above_others(self, path: str, opened: set[str]) -> bool:
        """Whether the verifier starts it, or passes through it to source files that stay closed."""
        if self._verifier.is_run_by_shell(path) or self._verifier.is_driver(path):
            return True
        closed = self._verifier.uses(path) - opened - self._forbidden
        return any(self._image.is_code(other) and not HEADER.search(other) for other in closed)

    def _only_choice_in(self, inside: set[str]) -> set[str]:
        """The one file of a folder or a glob that can be the file to improve."""
        used = set(filter(self._has_content, inside & self._reached))
        plain = inside if len(inside) == 1 else {path for path in used if not self._is_harness(path)}
        if len(plain) == 1 and not any(self._is_above_others(path, plain) for path in plain):
            return plain
        return set()

    def _has_content(self, path: str) -> bool:
        """False for a file that only marks a package."""
        return not path.endswith("/__init__.py") or bool(self._image.text(path).strip())

    def _targets(self) -> set[str]:
        """The files that are evidently the ones to improve, by the best evidence that there is."""
        solved = self._changeable(self._solved) - self._image.generated.keys()
        if solved & self._image.files:
            return solved
        asked = {path for path in self._asked if not self._may_score(path)}
        if solved or asked & self._image.files or self._new_work():
            return solved | asked
        return asked | self._only_choice()

    def _only_choice(self) -> set[str]:
        plain = {path for path in self._changeable(self._reached) if not self._is_harness(path)}
        behind = {path for path in plain if not (self._verifier.is_run_by_shell(path) or path.endswith(".h"))}
        has_harness = any(map(self._image.is_code, self._reached - behind))
        is_singled_out = behind <= self._exactly(*Says) or self._reached - behind <= self._forbidden
        if has_harness and len(behind) == 1 and is_singled_out:
            return behind
        sources = set(filter(self._image.is_code, self._image.files))
        if len(sources) != 1 or not sources <= plain:
            return set()
        # The only source file may be there to score a file of another kind.
        (source,) = sources
        if self._verifier.uses(source) or any(self._reads(source, path) for path in self._named_but_absent()):
            return set()
        return sources

    def _beside_harness(self, targets: set[str], harness: set[str]) -> set[str]:
        """The targets, and the files that are yet to be written. Nothing, if the real work may lie elsewhere."""
        has_target = bool(targets & (self._image.files | self._solved) or self._new_work())
        if has_target or all(map(self._is_named_like_harness, self._changeable(harness))):
            return targets | self._new_files()
        return set()

    def _named_but_absent(self) -> set[str]:
        return self._changeable(self._exactly(*Says)) - self._image.files

    def _new_files(self) -> set[str]:
        """What the instruction names, the verifier looks for, and the task does not have yet."""
        found = set()
        in_environment = "\n".join([*self._image.run_lines, *map(self._image.text, self._reached_code())])
        for path in self._named_but_absent():
            is_known = _is_mentioned(path, in_environment)
            if not (is_known or _is_mentioned(path, self._verifier.text)):
                continue
            # A file that the environment knows of may be the harness's own, made when the image is built.
            is_report = not is_known and posixpath.splitext(path)[1] != ""
            if is_report or path in self._asked or CODE.search(path):
                found.add(path)
        return found

    def _new_work(self) -> set[str]:
        """The new files that a harness could be there to score, unlike a report that goes straight to the tests."""
        new = self._new_files()
        scripts = [path for path in self._reached_code() if self._verifier.is_run_by_shell(path)]
        readers = {*scripts, *filter(self._is_named_like_harness, self._reached_code())}
        inputs = {path for path in new if any(self._reads(reader, path) for reader in readers)}
        return inputs | set(filter(CODE.search, new))

    def _reached_code(self) -> list[str]:
        return sorted(filter(self._image.is_code, self._reached))

    def _reads(self, reader: str, path: str) -> bool:
        lines = [line for line in self._image.text(reader).splitlines() if _is_mentioned(path, line)]
        return bool(lines) and not all(map(WRITING.search, lines))

    def _may_score(self, path: str) -> bool:
        """Whether "speed up X" may mean the score that X reports, rather than the code of X."""
        if path not in self._reached:
            return False
        if self._is_harness(path):
            return True
        if path not in self._firmly(Says.IMPROVE) and self._is_above_others(path, self._asked):
            return True
        return self._verifier.is_run_by_shell(path) and any(self._reads(path, each) for each in self._asked - {path})

    def _is_harness(self, path: str) -> bool:
        return self._is_named_like_harness(path) or (path in self._reached and self._verifier.is_driver(path))

    def _is_named_like_harness(self, path: str) -> bool:
        if not (path in self._reached or self._image.is_code(path)):
            return False
        inside = path.removeprefix(self._image.source)
        return bool(HARNESS_NAME.search(posixpath.basename(path)) or HARNESS_FOLDER.search(inside))

    def _table(self, edit: Iterable[str], chosen: set[str], also: Iterable[str] = ()) -> Table:
        """The harness is protected even where `edit` leaves it out, in case the user widens that."""
        locked = {*self._forbidden, *also, *filter(self._is_harness, self._image.files)}
        protect: list[str] = []
        for folder in self._forbidden_folders:
            if folder.files.isdisjoint(chosen | self._image.generated.keys()) and folder.files:
                protect += folder.patterns
            else:
                locked |= folder.files
        locked = (locked & self._image.files) - chosen
        protect += map(pattern, sorted(locked - self._image.generated.keys()))
        edit = list(dict.fromkeys(edit))
        if any(pattern(path).startswith(f"{each}/") for each in edit for path in locked):
            # `protect` takes only what is in the repository.
            edit += [f"!{pattern(path)}" for path in sorted(locked & self._image.generated.keys())]
        return {"edit": edit, "protect": list(dict.fromkeys(protect))}

    def _names(self, *says: Says) -> list[Name]:
        return [each.name for each in self._said if each.says in says]

    def _firmly(self, says: Says) -> set[str]:
        names = [each.name for each in self._said if each.says is says and each.is_firm]
        return {path for name in names if name.exact for path in name.files}

    def _exactly(self, *says: Says) -> set[str]:
        return {path for name in self._names(*says) if name.exact for path in name.files}

    def _is_part(self, name: Name) -> bool:
        """Whether it is a folder or a glob, and less than the whole working directory."""
        return not (name.exact or name.is_workdir)

    def _changeable(self, paths: Iterable[str]) -> set[str]:
        return {path for path in paths if path.startswith(f"{self._image.source}/")} - self._forbidden


def _is_under(path: str, folder: Name) -> bool:
    return pattern(path).startswith(tuple(f"{each}/" for each in folder.patterns))


def _is_mentioned(path: str, text: str) -> bool:
    name = posixpath.basename(path)
    if CODE.search(name):
        name = name.rpartition(".")[0]
    return bool(re.search(rf"(?<![\w-]){re.escape(name)}\b", text))
