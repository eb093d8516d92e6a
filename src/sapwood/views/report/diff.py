"""A unified diff, highlighted for the page. No markup is made of its text."""

import re
from collections.abc import Callable
from functools import lru_cache

from pygments.lexer import Lexer
from pygments.lexers import TextLexer, find_lexer_class_for_filename
from pygments.token import Comment, Keyword, Name, Number, String, _TokenType

from sapwood.store.documents import Json
from sapwood.views.terminal.text import harmless

# The unified diff between two commits.
Differ = Callable[[str, str], str]
# [style, text]
Span = list[str]
# [sign, line number, spans]. The sign is "+", "-" or " " for code, and "@" for git's own words.
Row = list[str | int | list[Span] | None]

MAX_DIFF_LINES = 1500
MAX_LINE = 400
STYLES = {Comment: "comment", Keyword: "keyword", String: "string", Number: "number", Name.Function: "function"}
FILE_HEADER = "diff --git "
UNSHOWN_HEADERS = ("index ", "--- ", "+++ ")
HUNK_HEADER = re.compile(r"@@ -\S+ \+(?P<first_line>\d+)")


def highlighted(diff: str) -> Json:
    """The files, each with its path and rows, and how many lines were cut."""
    lines = harmless(diff).split("\n")[:-1]
    files: list[Json] = []
    # In the new file. It is None until the file's first hunk.
    line_number = None
    for line in lines[:MAX_DIFF_LINES]:
        if line.startswith(FILE_HEADER):
            files.append({"path": _path_in(line), "rows": []})
            line_number = None
            continue
        sign = line[:1] or " "
        if hunk := HUNK_HEADER.match(line):
            line_number = int(hunk["first_line"])
            files[-1]["rows"].append(_remark_row(line[:MAX_LINE]))
        elif line_number is not None and sign == "-":
            files[-1]["rows"].append(_code_row(files[-1]["path"], sign, None, line[1:]))
        elif line_number is not None and sign in ("+", " "):
            files[-1]["rows"].append(_code_row(files[-1]["path"], sign, line_number, line[1:]))
            line_number += 1
        elif not line.startswith(UNSHOWN_HEADERS):
            files[-1]["rows"].append(_remark_row(line))
    return {"files": files, "cut": max(0, len(lines) - MAX_DIFF_LINES)}


def _path_in(header: str) -> str:
    # The path stands twice, as a/PATH b/PATH, since renames are never detected.
    both = header.removeprefix(FILE_HEADER)
    first = both[: len(both) // 2].strip('"')
    return first[len("a/") :]


def _remark_row(text: str) -> Row:
    return ["@", None, [["", text]]]


def _code_row(path: str, sign: str, line_number: int | None, code: str) -> Row:
    if len(code) > MAX_LINE:
        code = code[:MAX_LINE] + "…"
    return [sign, line_number, _spans(path, code)]


@lru_cache(maxsize=20_000)
def _spans(path: str, code: str) -> list[Span]:
    """Each line is read by itself, since a hunk may begin anywhere, even inside a string."""
    spans: list[Span] = []
    for token, text in _lexer(path).get_tokens(code):
        style = _style_of(token)
        if spans and spans[-1][0] == style:
            spans[-1][1] += text
        else:
            spans.append([style, text])
    return [[style, text.rstrip("\n")] for style, text in spans]


def _style_of(token: _TokenType) -> str:
    for kind in token.split():
        if kind in STYLES:
            return STYLES[kind]
    return ""


@lru_cache(maxsize=1000)
def _lexer(path: str) -> Lexer:
    lexer_class = find_lexer_class_for_filename(path) or TextLexer
    lexer: Lexer = lexer_class()
    return lexer
