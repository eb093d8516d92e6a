"""Find the fenced blocks of a reply, and the file that each is for. A file may hold fences itself."""

import ast
import re
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import PurePosixPath

from sapwood.models.reasoning import unopened_closings
from sapwood.text import likeness

OPENING_FENCE = re.compile(
    r"""(?: ^(?P<indent>[ \t]*) | (?<=[:>\]▷])[ \t]* | (?<=assistantfinal) | (?<=\S)[ \t]+(?=`{3,}\w+$) )
    (?P<fence>`{3,}|~{3,}) (?P<info>[^\n`~]*) \n""",
    re.VERBOSE | re.MULTILINE,
)
# A marker, such as the end of reasoning, may follow a closing fence on its line.
FENCE_LINE = re.compile(
    r"^(?P<indent>[ \t]*)(?P<fence>`{3,}|~{3,})[ \t]*(?:(?=[<\[◁]|assistantfinal)|(?P<info>[^\n`]*)$)", re.MULTILINE
)
COMMENT = re.compile(r"\s*(#|//|--|/\*|<!--|;|%)")
HEREDOC = re.compile(r"<<[-~]?['\"]?([A-Z_]+)\b")
# In these files a fence can stand anywhere, so nothing in their text shows where they end.
PROSE_SUFFIXES = ("", ".md", ".markdown", ".mdx", ".qmd", ".rmd", ".rst", ".txt", ".prompt", ".j2", ".jinja", ".tmpl")


@dataclass(frozen=True)
class CodeBlock:
    start: int
    end: int
    # The words between the block before and this one.
    introduction: str
    language: str
    body: str
    path: str
    # Whether the reply names that path, or it is only the likeliest.
    labelled: bool
    # False if it is never closed, or if more than one fence could be its last.
    has_clear_end: bool


def find_blocks(text: str, files: Mapping[str, str]) -> list[CodeBlock]:
    """`files` are the present texts of the files that the reply may rewrite."""
    blocks: list[CodeBlock] = []
    position = 0
    while opening := OPENING_FENCE.search(text, position):
        blocks.append(_block(opening, text[position : opening.start()], files))
        position = blocks[-1].end
    return blocks


def parse_python(source: str) -> ast.Module | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def is_prose(path: str) -> bool:
    return PurePosixPath(path).suffix.lower() in PROSE_SUFFIXES


def _block(opening: re.Match[str], introduction: str, files: Mapping[str, str]) -> CodeBlock:
    fences = _like_fences(opening)
    first_lines = _body(opening, fences[0]) if fences else ""
    named = _named_paths(introduction, opening["info"], first_lines, files)
    path = max(named or files, key=lambda path: likeness(files[path], first_lines))
    closing, has_clear_end = _closing_fence(opening, fences, path, files[path])
    return CodeBlock(
        start=opening.start(),
        end=closing.end() if closing else opening.end(),
        introduction=introduction,
        language=opening["info"].strip().partition(" ")[0].lower(),
        body=_body(opening, closing) if closing else "",
        path=path,
        labelled=bool(named),
        has_clear_end=has_clear_end,
    )


def _like_fences(opening: re.Match[str]) -> list[re.Match[str]]:
    """The later lines with the same fence. One that is indented further belongs to the file, as in a docstring."""
    indent = len(opening["indent"] or "")
    later = FENCE_LINE.finditer(opening.string, opening.end())
    return [line for line in later if line["fence"] == opening["fence"] and len(line["indent"]) <= indent]


def _body(opening: re.Match[str], closing: re.Match[str]) -> str:
    body = opening.string[opening.end() : closing.start()]
    return re.sub(f"(?m)^{closing['indent']}", "", body)


def _named_paths(introduction: str, info: str, body: str, files: Mapping[str, str]) -> list[str]:
    first_line = body.partition("\n")[0]
    labels = [info, introduction.strip().rpartition("\n")[2]]
    if COMMENT.match(first_line):
        labels.append(first_line)
    for label in labels:
        words = {word.rstrip(".").removeprefix("./") for word in re.findall(r"[\w./+-]+", label)}
        by_path = [path for path in files if path in words or (" " in path and path in label)]
        if by_path:
            return by_path
        by_file_name = [path for path in files if PurePosixPath(path).name in words]
        if by_file_name:
            return by_file_name
    return []


def _closing_fence(
    opening: re.Match[str], fences: list[re.Match[str]], path: str, old: str
) -> tuple[re.Match[str] | None, bool]:
    """The fence that ends the block, and whether that is certain."""
    if path.endswith(".py"):
        # In Python a fence can stand only inside a string, and the text before such a fence does not parse.
        for fence in fences:
            if not fence["info"] and parse_python(_body(opening, fence)):
                return fence, True
    ends = _possible_ends(opening, fences, old)
    if not ends:
        return None, False
    last = ends[-1]
    fences_before = _count_fences(old, opening["fence"])
    if fences_before:
        fences_now = _count_fences(_body(opening, last), opening["fence"])
        is_only_possible_end = len(ends) == 1 and (fences_now > fences_before or last is fences[-1])
        is_certain = fences_now == fences_before or is_only_possible_end
        return last, is_certain
    if is_prose(path):
        return last, len(ends) == 1
    finished = (end for end in ends if not _stops_midway(_body(opening, end)))
    return next(finished, ends[0]), True


def _possible_ends(opening: re.Match[str], fences: list[re.Match[str]], old: str) -> list[re.Match[str]]:
    """A fence with a language opens an inner block. A bare one may do that too, or else end the outer block."""
    ends: list[re.Match[str]] = []
    depth = 0
    in_bare_block = False
    for fence in fences:
        if fence["info"]:
            if in_bare_block:
                break
            depth += 1
        elif in_bare_block:
            if not opening["info"].strip() and _holds_end_of_reasoning(_body(opening, fence), old):
                break
            in_bare_block = False
        elif depth:
            depth -= 1
        else:
            ends.append(fence)
            in_bare_block = True
    return ends


def _holds_end_of_reasoning(body: str, old: str) -> bool:
    return unopened_closings(body) > max(unopened_closings(old), 0)


def _count_fences(text: str, fence: str) -> int:
    unindented = [line["fence"] for line in FENCE_LINE.finditer(text) if not line["indent"]]
    return unindented.count(fence)


def _stops_midway(code: str) -> bool:
    """Whether it ends inside a long string, a comment, a here-document or brackets."""
    if code.count('"""') % 2 or code.count("'''") % 2:
        return True
    if any(code.count(name) < 2 for name in HEREDOC.findall(code)):
        return True
    pairs = (("/*", "*/"), ("<!--", "-->"), ("{", "}"), ("(", ")"), ("[", "]"))
    return any(code.count(opening) > code.count(closing) for opening, closing in pairs)
