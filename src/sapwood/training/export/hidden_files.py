"""Notice a turn that looked for hidden files. The sandbox stopped it, but it is nothing to learn from."""

import posixpath
import re
from fnmatch import fnmatchcase
from pathlib import Path

from sapwood.task.command_paths import command_words
from sapwood.task.files import FileRules
from sapwood.training.export.baseline_files import BaselineFiles
from sapwood.training.export.turns import Turn

# Sapwood's state folder, or a search from the machine's root or from far above the workspace.
SEARCH_OUTSIDE = re.compile(r"\.sapwood\b|\b(find|grep|rg|ls -\w*R\w*)\b[^\n;|&]{0,200}\s(/|\.\./\.\.\S*)(\s|$)")
# In code, a bare word is more often a key than a folder.
QUOTED_PATH = re.compile(r"""["']([\w*-]{0,100}[/.][\w*/.-]{0,200})["']""")
# A quoted phrase, such as a pattern with a division in it, is no path.
PHRASE = re.compile(r"""(?<!-c )(["'])\w[^"'\n]* / [^"'\n]*\1""")
HEREDOC = re.compile(r"<<-?\s*['\"]?\w.*", re.DOTALL)
ENV_FILE = re.compile(r"\.env(\..*)?")
# The start of a name, and then a wildcard.
PARTLY_SPELLED = re.compile(r"\w+[*?]")


class HiddenFileDetector:
    def __init__(self, rules: FileRules, root: Path, baseline_files: BaselineFiles) -> None:
        self._rules = rules
        self._root = root
        self._baseline_files = baseline_files
        evaluate = rules.task.evaluate
        self._dev_command = evaluate.dev
        # A command that is part of the dev command is no sign of anything.
        self._held_out_commands = [
            command for command in (evaluate.test, evaluate.final) if command and command not in evaluate.dev
        ]

    def looks_for_hidden_files(self, turn: Turn) -> bool:
        """Whether it searches the machine, or names a held-out command or a hidden path."""
        scripts = [HEREDOC.sub("", command) for command in turn.commands]
        for script in scripts:
            if _searches_outside(script) or self._runs_held_out_command(script):
                return True
        return self._names_hidden_path(turn, scripts) or self._quotes_hidden_path(turn)

    def _runs_held_out_command(self, script: str) -> bool:
        # The spaces make its last word match whole.
        return any(f"{command} " in f"{script} " for command in self._held_out_commands)

    def _names_hidden_path(self, turn: Turn, scripts: list[str]) -> bool:
        """As a tool's argument, or as a word of a command."""
        words: set[str] = set()
        for call in turn.calls:
            words.update(str(value) for key, value in call.arguments.items() if key.endswith("path"))
        for script in scripts:
            words.update(command_words(script.replace(self._dev_command, "")))
        return any(self._is_hidden(word) for word in words)

    def _quotes_hidden_path(self, turn: Turn) -> bool:
        """Code may go on naming a hidden input that the editable files already read, as they must when held out."""
        words: set[str] = set()
        for text in turn.edits + turn.commands:
            words.update(QUOTED_PATH.findall(text))
        return any(self._is_hidden(word) and not self._is_in_editable_file(word) for word in words)

    def _is_in_editable_file(self, word: str) -> bool:
        return any(self._rules.editable(path) for path in self._baseline_files.containing(word))

    def _is_hidden(self, word: str) -> bool:
        path = posixpath.join(self._rules.folder, word.removeprefix(f"{self._root}/"))
        path = posixpath.normpath(path).lstrip("/")
        if ENV_FILE.fullmatch(posixpath.basename(path)):
            return True
        return f"{path}/" in self._rules.hide or self._is_glob_for_hidden(path)

    def _is_glob_for_hidden(self, path: str) -> bool:
        """Whether it spells out part of a hidden name, as data/te*/answers does."""
        parts = path.split("/")
        for index, part in enumerate(parts):
            if not PARTLY_SPELLED.match(part):
                continue
            glob = "/".join(parts[: index + 1])
            if any(fnmatchcase(hidden.strip("/"), glob) for hidden in self._rules.hide.anchored):
                return True
        return False


def _searches_outside(script: str) -> bool:
    return bool(SEARCH_OUTSIDE.search(PHRASE.sub("", script)))
