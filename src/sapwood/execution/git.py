"""The user's repository, driven so that their index, checkout, hooks and signing stay out of it."""

import logging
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

logger = logging.getLogger(__name__)

MIN_VERSION = (2, 32)
# These override the user's configuration in every call.
SETTINGS = (
    f"core.hooksPath={os.devnull}",
    "core.fsmonitor=false",
    "core.untrackedCache=false",
    "core.splitIndex=false",
    "core.sparseCheckout=false",
    "core.ignoreStat=false",
    "core.safecrlf=false",
    "core.quotePath=false",
    "submodule.recurse=false",
    "i18n.commitEncoding=UTF-8",
)
# A workspace holds the bytes that are committed, whatever line endings this user likes in a checkout.
WORKSPACE_SETTINGS = ("core.autocrlf=false", "core.eol=lf")
# A hook or a tool that starts us passes these on. They would point git at the user's index, or change its answers.
INHERITED_VARIABLE = re.compile(r"GIT_(DIR|WORK_TREE|INDEX_FILE|PREFIX|COMMON_DIR|DIFF_OPTS|\w+_PATHSPECS)")
FALLBACK_IDENTITY = {"user.name": "Sapwood", "user.email": "sapwood@localhost"}
# The modes that git gives a submodule, and a path that is not there.
SUBMODULE = "160000"
ABSENT = "000000"
FILE_START = re.compile(rb"^(?=diff --git )", re.MULTILINE)
KEPT_REFS = "refs/sapwood"
# Git tries each path that it is given on each entry that it meets, so more than these go through an index.
MAX_PATHSPECS = 200
CACHED_DELTAS = 256


class GitError(OutageError):
    pass


def paths_in(output: bytes) -> list[str]:
    """Read what a git command printed with `-z`."""
    return [os.fsdecode(path) for path in output.split(b"\0") if path]


def path_list(paths: Iterable[str]) -> bytes:
    """The input for a git command with `-z --stdin`."""
    return b"".join(os.fsencode(path) + b"\0" for path in paths)


def is_program(path: Path, marks: bytes | tuple[bytes, ...] = b"#!") -> bool:
    """On some disks every file is executable, so that bit proves nothing without one of these first bytes."""
    if not os.path.isfile(path) or not os.access(path, os.R_OK | os.X_OK):
        return False
    with path.open("rb") as file:
        return file.read(4).startswith(marks)


def _git_environment() -> dict[str, str]:
    env = {name: value for name, value in os.environ.items() if not INHERITED_VARIABLE.fullmatch(name)}
    return env | {"LC_ALL": "C", "GIT_OPTIONAL_LOCKS": "0", "GIT_TERMINAL_PROMPT": "0"}


class Repository:
    def __init__(self, folder: Path, *, create: bool = False) -> None:
        """Open the repository that `folder` lies in. With `create`, make one there first."""
        program = shutil.which("git")
        if not program:
            raise UsageError("Sapwood needs git, and there is none on PATH. Install it.")
        self._program = program
        self._env = _git_environment()
        self._git_trees: dict[str, str] = {}
        self.delta = lru_cache(CACHED_DELTAS)(self._delta)
        # Git runs in `root`, so this serves until git has said where the real one is.
        self.root = folder
        self._require_version()
        if create:
            self.run("init", "--quiet", "--initial-branch=main")
        self.root, self.git_dir, self.common_dir = self._locate(folder)

    def _require_version(self) -> None:
        major_and_minor = re.findall(r"\d+", self.text("version"))[:2]
        if tuple(map(int, major_and_minor)) < MIN_VERSION:
            raise UsageError(f"Sapwood needs git 2.32 or newer, and this is {'.'.join(major_and_minor)}. Upgrade it.")

    def _locate(self, folder: Path) -> list[Path]:
        """The checkout's root, its own git folder, and the git folder that all worktrees share."""
        try:
            found = self.text("rev-parse", "--path-format=absolute", "--show-toplevel", "--git-dir", "--git-common-dir")
        except GitError as error:
            if "not a git repository" not in str(error):
                raise UsageError(str(error)) from None
            raise UsageError(
                f"{folder} is not in a git repository. Sapwood hands back a branch, so it needs one: "
                "run `git init` there, or go to your repository."
            ) from None
        return [Path(line) for line in found.split("\n")]

    def run(
        self,
        *arguments: str,
        stdin: bytes = b"",
        index: Path | None = None,
        work_tree: Path | None = None,
        settings: Iterable[str] = (),
        ok: tuple[int, ...] = (0,),
    ) -> bytes:
        """Run git and return its output. An exit code that is not in `ok` raises `GitError`.

        `index` and `work_tree` take the place of the user's own. Each of `settings` is a "key=value" for this call.
        """
        env = dict(self._env)
        all_settings = [*SETTINGS, *settings]
        if index:
            env["GIT_INDEX_FILE"] = str(index)
        if work_tree:
            env["GIT_DIR"] = str(self.git_dir)
            env["GIT_WORK_TREE"] = str(work_tree)
            all_settings += WORKSPACE_SETTINGS
        command = [self._program]
        for setting in all_settings:
            command += ["-c", setting]
        command += arguments
        # In a session of its own, git outlives a Ctrl-C or a kill by a moment and leaves no lock behind.
        done = subprocess.run(
            command, input=stdin, capture_output=True, cwd=work_tree or self.root, env=env, start_new_session=True
        )
        if done.returncode not in ok:
            raise GitError(f"git {arguments[0]} failed: {done.stderr.decode(errors='replace').strip()}")
        return done.stdout

    def text(self, *arguments: str, index: Path | None = None, ok: tuple[int, ...] = (0,)) -> str:
        """As `run`, but decoded, and without the last line's end."""
        output = self.run(*arguments, index=index, ok=ok)
        return os.fsdecode(output).removesuffix("\n")

    def resolve(self, ref: str) -> str | None:
        """The commit that `ref` names, if there is one."""
        commit = self.text("rev-parse", "-q", "--verify", "--end-of-options", f"{ref}^{{commit}}", ok=(0, 1))
        return commit or None

    def git_tree_of(self, commit: str) -> str:
        if commit not in self._git_trees:
            self._git_trees[commit] = self.text("rev-parse", f"{commit}^{{tree}}")
        return self._git_trees[commit]

    def commit(self, git_tree: str, parent: str | None, message: str, *, keep_under: str | None = None) -> str:
        """Make a commit that is on no branch. `keep_under` is the owner to `keep` it for."""
        arguments = ["commit-tree", "--no-gpg-sign", git_tree]
        if parent:
            arguments += ["-p", parent]
        body = message.replace("\0", "").encode(errors="replace") + b"\n"
        commit = self.run(*arguments, stdin=body, settings=self._identity_settings).decode().strip()
        logger.debug("Committed %s, with the parent %s", commit, parent)
        self._git_trees[commit] = git_tree
        if keep_under:
            self.keep(commit, keep_under)
        return commit

    @cached_property
    def _identity_settings(self) -> list[str]:
        """A name and an address for commits, where the user has set none."""
        settings = []
        for key, fallback in FALLBACK_IDENTITY.items():
            if not self.text("config", key, ok=(0, 1)):
                settings.append(f"{key}={fallback}")
        return settings

    def keep(self, commit: str, owner: str) -> None:
        """Save the commit from git's garbage collection, until its owner is released."""
        self.set_ref(f"{KEPT_REFS}/{owner}/{commit}", commit)

    def release(self, owner: str) -> None:
        deletions = self.run("for-each-ref", "--format=delete %(refname)", f"{KEPT_REFS}/{owner}/")
        if deletions:
            self.run("update-ref", "--stdin", stdin=deletions)

    @contextmanager
    def keeping(self, owner: str, *commits: str) -> Iterator[None]:
        """Keep these commits, and any that are added under `owner`, for as long as a command lasts."""
        for commit in set(commits) - {self.resolve("HEAD")}:
            self.keep(commit, owner)
        try:
            yield
        finally:
            self.release(owner)

    def set_ref(self, ref: str, commit: str) -> None:
        # The ref is this run's own, so a lock on it is what a killed process left.
        (self.common_dir / f"{ref}.lock").unlink(missing_ok=True)
        self.run("update-ref", ref, commit)

    def is_checked_out(self, branch: str) -> bool:
        """Whether any worktree is on this branch."""
        return f"refs/heads/{branch}" in self._worktree_values("branch")

    def worktrees(self) -> list[Path]:
        return [Path(value) for value in self._worktree_values("worktree")]

    def _worktree_values(self, field: str) -> list[str]:
        prefix = f"{field} "
        lines = self.text("worktree", "list", "--porcelain").split("\n")
        return [line.removeprefix(prefix) for line in lines if line.startswith(prefix)]

    def files(self, commit: str) -> dict[str, str]:
        """Each path of a commit, with its mode."""
        return {path: entry.partition(" ")[0] for path, entry in self.entries(commit).items()}

    def entries(self, commit: str) -> dict[str, str]:
        """Each path of a commit, with its line from `git ls-tree`: "MODE TYPE HASH", a tab, and the path."""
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
        """Each path that differs, with its mode and its content's hash in `new`, if it is a file or link there."""
        if old == new:
            return {}
        # ":OLD_MODE NEW_MODE OLD_HASH NEW_HASH STATUS" and a path take turns.
        fields = paths_in(self.run("diff-tree", "-r", "-z", "--no-renames", old, new))
        delta: dict[str, str | None] = {}
        for header, path in zip(fields[::2], fields[1::2], strict=True):
            _, new_mode, _, new_hash, _ = header.split()
            if new_mode in (ABSENT, SUBMODULE):
                delta[path] = None
            else:
                delta[path] = new_mode + new_hash
        return delta

    def patch(self, old: str, new: str, *options: str) -> bytes:
        return self.run("diff-tree", "-p", "--no-renames", old, new, *options)

    def diff(self, old: str, new: str) -> str:
        """For reading. A NUL or an attribute makes git hide a file's lines, so each that is UTF-8 is shown anyway."""
        usual = self.patch(old, new)
        if b"\nBinary files " not in usual:
            return usual.decode(errors="replace")
        as_text = self.patch(old, new, "--text")
        sections = []
        for usual_section, text_section in zip(FILE_START.split(usual), FILE_START.split(as_text), strict=True):
            try:
                sections.append(text_section.decode())
            except UnicodeDecodeError:
                sections.append(usual_section.decode(errors="replace"))
        return "".join(sections)

    def merge_base(self, one: str, other: str) -> str:
        return self.text("merge-base", one, other)

    def graft(self, start: str, change: str, onto: str) -> str | None:
        """The git tree of `onto` with what `change` did to `start`, or None on a conflict."""
        # Git would call it a conflict that both sides added or deleted the same file.
        already_there = set(self.changed(start, change)).difference(self.changed(onto, change))
        exclusions = [f":(exclude,literal){path}" for path in already_there]
        patch = self.patch(start, change, "--binary", "--full-index", *exclusions)
        if not patch:
            return self.git_tree_of(onto)
        with self.scratch_index(onto) as index:
            try:
                arguments = ("apply", "--cached", "--3way", "--whitespace=nowarn")
                self.run(*arguments, stdin=patch, index=index, settings=self._plain_merge_settings)
            except GitError as error:
                if "No space left" in str(error):
                    raise
                logger.debug("The change from %s to %s conflicts with %s", start, change, onto)
                return None
            return self.text("write-tree", index=index)

    @cached_property
    def _plain_merge_settings(self) -> list[str]:
        """The user's merge drivers, such as `ours` and `union`, would drop a side of a conflict or keep both."""
        drivers = self.text("config", "--name-only", "--get-regexp", r"^merge\..*\.driver$", ok=(0, 1)).splitlines()
        drivers.append("merge.union.driver")
        return [f"{driver}=git merge-file %A %O %B" for driver in drivers]

    def check_out(self, commit: str, paths: Collection[str], work_tree: Path) -> None:
        """Write these files of the commit into `work_tree`."""
        if len(paths) > MAX_PATHSPECS:
            with self.scratch_index(commit) as index:
                arguments = ("checkout-index", "--force", "-z", "--stdin")
                self.run(*arguments, stdin=path_list(paths), index=index, work_tree=work_tree)
        elif paths:
            pathspecs = path_list(f":(literal){path}" for path in paths)
            with self.scratch_index(None) as index:
                arguments = ("restore", f"--source={commit}", "--pathspec-from-file=-", "--pathspec-file-nul")
                self.run(*arguments, stdin=pathspecs, index=index, work_tree=work_tree)

    def git_tree_with(
        self, commit: str | None, paths: Collection[str], *, gone: Collection[str] = (), work_tree: Path | None = None
    ) -> str:
        """The commit's git tree without `gone`, and with `paths` as they are in `work_tree` or the checkout."""
        if commit and not paths and not gone:
            return self.git_tree_of(commit)
        folder = work_tree or self.root
        # With core.fileMode off, git would overlook that a script has been made executable.
        scripts = []
        for path in paths:
            file = folder / path
            if not file.is_symlink() and is_program(file):
                scripts.append(path)
        with self.scratch_index(commit) as index:
            self._update_index(index, work_tree, gone, "--force-remove")
            self._update_index(index, work_tree, paths, "--add", "--remove", "--replace")
            self._update_index(index, work_tree, scripts, "--chmod=+x")
            return self.text("write-tree", index=index)

    def git_tree_with_entries(self, commit: str, entries: Iterable[str], *, gone: Iterable[str] = ()) -> str:
        """The commit's git tree without `gone`, and with these `entries` from another."""
        with self.scratch_index(commit) as index:
            self.run("update-index", "--force-remove", "-z", "--stdin", stdin=path_list(gone), index=index)
            self.run("update-index", "--add", "--replace", "-z", "--index-info", stdin=path_list(entries), index=index)
            return self.text("write-tree", index=index)

    def modified(self, commit: str, paths: Collection[str], work_tree: Path) -> list[str]:
        """Which of these files differ from the commit's. Nothing of them is stored."""
        if not paths:
            return []
        with self.scratch_index(commit) as index:
            self._update_index(index, work_tree, paths, "--info-only")
            return paths_in(self.run("diff-index", "--cached", "--name-only", "-z", commit, "--", index=index))

    def _update_index(self, index: Path, work_tree: Path | None, paths: Collection[str], *options: str) -> None:
        if not paths:
            return
        self.run("update-index", *options, "-z", "--stdin", stdin=path_list(paths), index=index, work_tree=work_tree)

    @contextmanager
    def scratch_index(self, commit: str | None) -> Iterator[Path]:
        """A temporary index that holds the commit's files, or none."""
        with tempfile.TemporaryDirectory(prefix="sapwood-") as folder:
            index = Path(folder, "index")
            if commit:
                self.run("read-tree", commit, index=index)
            yield index
