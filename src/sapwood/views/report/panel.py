"""One node in full, for the page: its diff is highlighted, and a failed trial's output is withheld."""

import re
from collections.abc import Callable
from functools import lru_cache

from pygments.lexer import Lexer
from pygments.lexers import TextLexer, find_lexer_class_for_filename
from pygments.token import Comment, Keyword, Name, Number, String

from sapwood.store.documents import Json
from sapwood.store.runs import StoredRun
from sapwood.views.summary import find_node, node_detail, transcripts
from sapwood.views.terminal.text import harmless

# The unified diff between two commits.
Differ = Callable[[str, str], str]

MAX_DIFF_LINES = 1500
MAX_LINE = 400
STYLES = {Comment: "comment", Keyword: "keyword", String: "string", Number: "number", Name.Function: "function"}
WITHHELD = "The candidate failed there. `sapwood show` has the output, which may quote held-out data."


def panel(run: StoredRun, node_id: str, differ: Differ) -> Json:
    node = find_node(run, node_id)
    detail = node_detail(run, node.id)
    change = run.state.change_of(node)
    if detail["gate"] and "gain" not in detail["gate"]:
        detail["gate"] = {"split": detail["gate"]["split"], "note": WITHHELD}
    return detail | {
        "parent_plan": run.state.tree[node.parent].plan if node.parent else {},
        "diff": highlighted(differ(*change) if change else ""),
        "transcripts": transcripts(run, node.id),
    }


def highlighted(diff: str) -> Json:
    """Files, each with rows of [sign, line number, [[style, text], ...]]. No markup is made of the text."""
    lines = harmless(diff).split("\n")[:-1]
    files: list[Json] = []
    number = None
    for text in lines[:MAX_DIFF_LINES]:
        if text.startswith("diff --git "):
            # The path stands twice, as a/PATH b/PATH, since renames are never detected.
            paths = text.removeprefix("diff --git ")
            files.append({"path": paths[: len(paths) // 2].strip('"')[2:], "rows": []})
            number = None
        elif hunk := re.match(r"@@ -\S+ \+(\d+)", text):
            number = int(hunk[1])
            files[-1]["rows"].append(["@", None, [["", text[:MAX_LINE]]]])
        elif number is not None and (sign := text[:1] or " ") in "+- ":
            code = text[1 : MAX_LINE + 1] + "…" * (len(text) > MAX_LINE + 1)
            files[-1]["rows"].append([sign, None if sign == "-" else number, _spans(files[-1]["path"], code)])
            number += sign != "-"
        elif not text.startswith(("index ", "--- ", "+++ ")):
            files[-1]["rows"].append(["@", None, [["", text]]])
    return {"files": files, "cut": max(0, len(lines) - MAX_DIFF_LINES)}


@lru_cache(maxsize=20_000)
def _spans(path: str, code: str) -> list[list[str]]:
    """Each line is read by itself, since a hunk may begin anywhere, even inside a string."""
    spans: list[list[str]] = []
    for token, text in _lexer(path).get_tokens(code):
        style = next((STYLES[kind] for kind in token.split() if kind in STYLES), "")
        if spans and spans[-1][0] == style:
            spans[-1][1] += text
        else:
            spans.append([style, text])
    return [[style, text.rstrip("\n")] for style, text in spans]


@lru_cache(maxsize=1000)
def _lexer(path: str) -> Lexer:
    lexer: Lexer = (find_lexer_class_for_filename(path) or TextLexer)()
    return lexer
