"""The user's repository, driven so that their index, checkout, hooks and signing stay out of it."""

import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property, lru_cache
from pathlib import Path

from sapwood.errors import OutageError, UsageError

MIN_VERSION = (2, 32)
SETTINGS = f"""core.hooksPath={os.devnull} core.fsmonitor=false core.untrackedCache=false core.splitIndex=false
    core.sparseCheckout=false core.ignoreStat=false core.safecrlf=false core.quotePath=false
    submodule.recurse=false i18n.commitEncoding=UTF-8"""
# A workspace holds the bytes that are committed, whatever line endings this user likes in a checkout.
IN_WORKSPACES = ("core.autocrlf=false", "core.eol=lf")
# A hook or a tool that starts us passes these on. They would point git at the user's index, or change its answers.
INHERITED = re.compile(r"GIT_(DIR|WORK_TREE|INDEX_FILE|PREFIX|COMMON_DIR|DIFF_OPTS|\w+_PATHSPECS)")
IDENTITY = {"user.name": "Sapwood", "user.email": "sapwood@localhost"}
SUBMODULE = "160000"
FILE_START = re.compile(rb"^(?=diff --git )", re.MULTILINE)
KEPT = "refs/sapwood"
# Git tries each path that it is given on each entry that it meets, so more than these go through an index.
MAX_PATHSPECS = 200


class GitError(OutageError):
    pass


def paths_in(output: bytes) -> list[str]:
    return [os.fsdecode(path) for path in output.split(b"\0") if path]


def path_list(paths: Iterable[str]) -> bytes:
    return b"".join(os.fsencode(path) + b"\0" for path in paths)


def is_program(path: Path, marks: bytes | tuple[bytes, ...] = b"#!") -> bool:
    """On some disks every file is executable, so that bit proves nothing without one of these first bytes."""
    if not os.path.isfile(path) or not os.access(path, os.R_OK | os.X_OK):
        return False
    with path.open("rb") as file:
        return file.read(4).startswith(marks)


class Repository:
    def __init__(self, folder: Path, *, create: bool = False) -> None:
        if not (program := shutil.which("git")):
            raise UsageError("Sapwood needs git, and there is none on PATH. Install it.")
        self._program = program
        self._env = {name: value for name, value in os.environ.items() if not INHERITED.fullmatch(name)}
        self._env |= {"LC_ALL": "C", "GIT_OPTIONAL_LOCKS": "0", "GIT_TERMINAL_PROMPT": "0"}
        self._trees: dict[str, str] = {}
        self.delta = lru_cache(256)(self._delta)
        self.root = folder
        version = re.findall(r"\d+", self.text("version"))[:2]
        if tuple(map(int, version)) < MIN_VERSION:
            raise UsageError(f"Sapwood needs git 2.32 or newer, and this is {'.'.join(version)}. Upgrade it.")
        if create:
            self.run("init", "--quiet", "--initial-branch=main")
        try:
            found = self.text("rev-parse", "--path-format=absolute", "--show-toplevel", "--git-dir", "--git-common-dir")
        except GitError as error:
            if "not a git repository" not in str(error):
                raise UsageError(str(error)) from None
            raise UsageError(
                f"{folder} is not in a git repository. Sapwood hands back a branch, so it needs one: "
                "run `git init` there, or go to your repository."
            ) from None
        self.root, self.git_dir, self.common_dir = map(Path, found.split("\n"))

    def run(
        self,
        *arguments: str,
        stdin: bytes = b"",
        index: Path | None = None,
        work_tree: Path | None = None,
        settings: Iterable[str] = (),
        ok: tuple[int, ...] = (0,),
    ) -> bytes:
        env = self._env | ({"GIT_INDEX_FILE": str(index)} if index else {})
        if work_tree:
            env |= {"GIT_DIR": str(self.git_dir), "GIT_WORK_TREE": str(work_tree)}
            settings = (*settings, *IN_WORKSPACES)
        options = [word for setting in (*SETTINGS.split(), *settings) for word in ("-c", setting)]
        # In a session of its own, git outlives a Ctrl-C or a kill by a moment and leaves no lock behind.
        done = subprocess.run(
            [self._program, *options, *arguments],
            input=stdin,
            capture_output=True,
            cwd=work_tree or self.root,
            env=env,
            start_new_session=True,
        )
        if done.returncode not in ok:
            raise GitError(f"git {arguments[0]} failed: {done.stderr.decode(errors='replace').strip()}")
        return done.stdout

    def text(self, *arguments: str, index: Path | None = None, ok: tuple[int, ...] = (0,)) -> str:
        return os.fsdecode(self.run(*arguments, index=index, ok=ok)).removesuffix("\n")

    def resolve(self, ref: str) -> str | None:
        return self.text("rev-parse", "-q", "--verify", "--end-of-options", f"{ref}^{{commit}}", ok=(0, 1)) or None

    def git_tree_of(self, commit: str) -> str:
        if commit not in self._trees:
            self._trees[commit] = self.text("rev-parse", f"{commit}^{{tree}}")
        return self._trees[commit]

    def commit(self, tree: str, parent: str | None, message: str, *, keep_under: str | None = None) -> str:
        """`keep_under` is the owner to `keep` it for."""
        arguments = ("commit-tree", "--no-gpg-sign", tree, *(("-p", parent) if parent else ()))
        body = message.replace("\0", "").encode(errors="replace") + b"\n"
        commit = self.run(*arguments, stdin=body, settings=self._missing_identity).decode().strip()
        self._trees[commit] = tree
        if keep_under:
            self.keep(commit, keep_under)
        return commit

    def keep(self, commit: str, owner: str) -> None:
        """Save the commit from git's garbage collection, until its owner is released."""
        self.point(f"{KEPT}/{owner}/{commit}", commit)

    def release(self, owner: str) -> None:
        if orders := self.run("for-each-ref", "--format=delete %(refname)", f"{KEPT}/{owner}/"):
            self.run("update-ref", "--stdin", stdin=orders)

    @contextmanager
    def keeping(self, owner: str, *commits: str) -> Iterator[None]:
        """Keep these commits, and any that are added under `owner`, for as long as a command lasts."""
        for commit in set(commits) - {self.resolve("HEAD")}:
            self.keep(commit, owner)
        try:
            yield
        finally:
            self.release(owner)

    @cached_property
    def _missing_identity(self) -> list[str]:
        return [f"{key}={value}" for key, value in IDENTITY.items() if not self.text("config", key, ok=(0, 1))]

    def point(self, ref: str, commit: str) -> None:
        # The ref is this run's own, so a lock on it is what a killed process left.
        (self.common_dir / f"{ref}.lock").unlink(missing_ok=True)
        self.run("update-ref", ref, commit)

    def checked_out(self, branch: str) -> bool:
        return f"branch refs/heads/{branch}" in self.text("worktree", "list", "--porcelain").split("\n")

    def files(self, commit: str) -> dict[str, str]:
        """Each path of a commit, with its mode."""
        return {path: entry[:6] for path, entry in self.entries(commit).items()}

    def entries(self, commit: str) -> dict[str, str]:
        """Each path of a commit, with its line from `git ls-tree`."""
        listing = paths_in(self.run("ls-tree", "-r", "-z", "--full-tree", commit))
        return {entry.partition("\t")[2]: entry for entry in listing}

    def ignored(self, paths: list[str]) -> set[str]:
        if not paths:
            return set()
        listed = path_list(f"./{path}" for path in paths)
        found = self.run("check-ignore", "--no-index", "-z", "--stdin", stdin=listed, ok=(0, 1, 128))
        return {path.removeprefix("./") for path in paths_in(found)}

    def changed(self, old: str, new: str) -> list[str]:
        return list(self.delta(old, new))

    def _delta(self, old: str, new: str) -> dict[str, str | None]:
        """Each path that differs, with its mode and content's name in `new`, if it is a file or link there."""
        words = paths_in(self.run("diff-tree", "-r", "-z", "--no-renames", old, new)) if old != new else []
        return {
            path: None if mode in ("000000", SUBMODULE) else mode + blob
            for (_, mode, _, blob, _), path in zip(map(str.split, words[::2]), words[1::2], strict=True)
        }

    def patch(self, old: str, new: str, *options: str) -> bytes:
        return self.run("diff-tree", "-p", "--no-renames", old, new, *options)

    def diff(self, old: str, new: str) -> str:
        """For reading. A NUL or an attribute makes git hide a file's lines, so each that is UTF-8 is shown anyway."""
        usual = self.patch(old, new)
        if b"\nBinary files " not in usual:
            return usual.decode(errors="replace")
        sections = []
        as_text = self.patch(old, new, "--text")
        for summary, lines in zip(FILE_START.split(usual), FILE_START.split(as_text), strict=True):
            try:
                sections.append(lines.decode())
            except UnicodeDecodeError:
                sections.append(summary.decode(errors="replace"))
        return "".join(sections)

    def merge_base(self, one: str, other: str) -> str:
        return self.text("merge-base", one, other)

    def graft(self, start: str, change: str, onto: str) -> str | None:
        """The tree of `onto` with what `change` did to `start`, or None on a conflict."""
        # Git would call it a conflict that both sides added or deleted the same file.
        done = set(self.changed(start, change)).difference(self.changed(onto, change))
        patch = self.patch(start, change, "--binary", "--full-index", *(f":(exclude,literal){path}" for path in done))
        if not patch:
            return self.git_tree_of(onto)
        with self.scratch_index(onto) as index:
            try:
                merge = ("apply", "--cached", "--3way", "--whitespace=nowarn")
                self.run(*merge, stdin=patch, index=index, settings=self._plain_merges)
            except GitError as error:
                if "No space left" in str(error):
                    raise
                return None
            return self.text("write-tree", index=index)

    @cached_property
    def _plain_merges(self) -> list[str]:
        """The user's merge drivers, such as `ours` and `union`, would drop a side of a conflict or keep both."""
        drivers = self.text("config", "--name-only", "--get-regexp", r"^merge\..*\.driver$", ok=(0, 1)).splitlines()
        return [f"{driver}=git merge-file %A %O %B" for driver in (*drivers, "merge.union.driver")]

    def check_out(self, commit: str, paths: Collection[str], work_tree: Path) -> None:
        if len(paths) > MAX_PATHSPECS:
            with self.scratch_index(commit) as index:
                bulk = ("checkout-index", "--force", "-z", "--stdin")
                self.run(*bulk, stdin=path_list(paths), index=index, work_tree=work_tree)
        elif paths:
            with self.scratch_index(None) as index:
                few = ("restore", f"--source={commit}", "--pathspec-from-file=-", "--pathspec-file-nul")
                self.run(*few, stdin=path_list(f":(literal){path}" for path in paths), index=index, work_tree=work_tree)

    def git_tree_with(
        self, commit: str | None, paths: Collection[str], *, gone: Collection[str] = (), work_tree: Path | None = None
    ) -> str:
        """The commit's tree without `gone`, and with `paths` as they are in `work_tree`, or else in the checkout."""
        if commit and not paths and not gone:
            return self.git_tree_of(commit)
        files = {path: (work_tree or self.root) / path for path in paths}
        # With core.fileMode off, git would overlook that a script has been made executable.
        scripts = [path for path, file in files.items() if not file.is_symlink() and is_program(file)]
        with self.scratch_index(commit) as index:
            self._update(index, work_tree, gone, "--force-remove")
            self._update(index, work_tree, paths, "--add", "--remove", "--replace")
            self._update(index, work_tree, scripts, "--chmod=+x")
            return self.text("write-tree", index=index)

    def git_tree_with_entries(self, commit: str, entries: Iterable[str], *, gone: Iterable[str] = ()) -> str:
        """The commit's tree without `gone`, and with these `entries` from another."""
        with self.scratch_index(commit) as index:
            self.run("update-index", "--force-remove", "-z", "--stdin", stdin=path_list(gone), index=index)
            self.run("update-index", "--add", "--replace", "-z", "--index-info", stdin=path_list(entries), index=index)
            return self.text("write-tree", index=index)

    def modified(self, commit: str, paths: Collection[str], work_tree: Path) -> list[str]:
        """Which of these files differ from the commit's. Nothing of them is stored."""
        if not paths:
            return []
        with self.scratch_index(commit) as index:
            self._update(index, work_tree, paths, "--info-only")
            return paths_in(self.run("diff-index", "--cached", "--name-only", "-z", commit, "--", index=index))

    def _update(self, index: Path, work_tree: Path | None, paths: Collection[str], *options: str) -> None:
        if paths:
            self.run(
                "update-index", *options, "-z", "--stdin", stdin=path_list(paths), index=index, work_tree=work_tree
            )

    @contextmanager
    def scratch_index(self, commit: str | None) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(prefix="sapwood-") as folder:
            index = Path(folder, "index")
            if commit:
                self.run("read-tree", commit, index=index)
            yield index
