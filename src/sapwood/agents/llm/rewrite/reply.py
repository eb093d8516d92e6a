"""The whole files in a reply's final answer. Where that is in doubt, the reply is refused with the reason."""

import re
from collections.abc import Mapping
from pathlib import PurePosixPath

from sapwood.agents.llm.rewrite.code_blocks import CodeBlock, find_blocks, is_prose
from sapwood.agents.llm.rewrite.fragments import (
    defined_names,
    definition_heads,
    is_fragment_of,
    is_usage_of,
    why_partial,
)
from sapwood.models.errors import RefusedError
from sapwood.models.reasoning import final_answer
from sapwood.text import likeness

SHELL_LANGUAGES = ("bash", "sh", "shell", "zsh", "console", "output")
SHELL_SUFFIXES = (".sh", ".bash", ".zsh", "")
# Prose has no names to miss, so only the words before a block can show that it is a piece.
PIECE = re.compile(
    r"\b(replace|change|add|insert|append)\b.{0,30}\b(lines?|section|paragraph|snippet|(to|at) the (end|top))\b",
    re.IGNORECASE,
)
# Between two operands, `//` is a division.
LINE_COMMENT = re.compile(r"#.*|(^|(?<=[;{}]))\s*//.*")
# Two texts that have this share of their words in common are versions of one file.
ALIKE = 0.3


def rewritten_files(reply: str, shown: Mapping[str, str], hypothesis: str, *, cut_off: bool) -> dict[str, str]:
    """The new text of each file in `shown` that the reply changes. Raises RefusedError."""
    # Even after a complete block: it may be a draft, or the first of two files that change together.
    if cut_off:
        raise RefusedError("it was cut off. Be briefer, and stop after the file.")
    answer = _answer(reply.replace("\r\n", "\n"), shown)
    blocks = find_blocks(answer, shown)
    if not blocks:
        raise RefusedError("its answer held no fenced code block.")
    if not all(block.has_clear_end for block in blocks):
        raise RefusedError(
            "it is not clear where the file ends. Give each file once, between fences longer than any inside it."
        )
    blocks_with_code = [block for block in blocks if not _is_no_code(block, shown[block.path])]
    changed = {}
    for path, old in shown.items():
        own = [block for block in blocks_with_code if block.path == path]
        is_only_file = len(own) == len(blocks_with_code)
        whole = _whole_version(own, old, hypothesis, is_only_file=is_only_file)
        if whole is None or _same(whole.body, old):
            continue
        if _is_written_again_unfenced(whole, old, blocks, answer):
            raise RefusedError(f"it has code for {path} outside its block. Give the whole file once, in one block.")
        changed[path] = whole.body.replace("\n", "\r\n") if "\r\n" in old else whole.body
    if not blocks_with_code:
        raise RefusedError("no block in it is the whole file.")
    if not changed:
        raise RefusedError("it changed nothing.")
    return changed


def _answer(reply: str, shown: Mapping[str, str]) -> str:
    spans = [(block.start, block.end) for block in find_blocks(reply, shown)]
    answer = final_answer(reply, spans, subject="".join(shown.values()))
    if answer is None:
        raise RefusedError("its reasoning never ended, so it held no answer.")
    return answer


def _whole_version(blocks: list[CodeBlock], old: str, hypothesis: str, *, is_only_file: bool) -> CodeBlock | None:
    """The one version among the blocks for a file, or None if they are asides to another file."""
    pieces = _pieces(blocks, old, hypothesis)
    versions = [block for block in blocks if block not in pieces]
    if not versions:
        for piece, reason in reversed(pieces.items()):
            if is_only_file or _is_meant_for_file(piece, old):
                raise RefusedError(f"its block for {piece.path} {reason}. Write the whole file, with every part of it.")
        return None
    # The old file before the new one is a quotation. After it, it may be a return to the old one.
    if len(versions) > 1 and _same(versions[0].body, old):
        del versions[0]
    whole = versions[0]
    has_rival = any(not _same(version.body, whole.body) for version in versions)
    if has_rival or any(_contradicts(piece, whole, old) for piece in pieces):
        raise RefusedError(
            f"it held more than one version of {whole.path}. Give the whole file once, and no other block."
        )
    if not is_only_file and not _is_meant_for_file(whole, old):
        raise RefusedError("a block in it named no file. Put each file's path on the line before its block.")
    return whole


def _pieces(blocks: list[CodeBlock], old: str, hypothesis: str) -> dict[CodeBlock, str]:
    """The blocks that are not the whole file, each with the reason."""
    pieces = {}
    for block in blocks:
        if reason := _why_partial(block, old, hypothesis):
            pieces[block] = reason
    candidates = [block for block in blocks if block not in pieces]
    for block in candidates:
        if any(_belongs_to(block, other, old) for other in candidates):
            pieces[block] = "is only a part"
    return pieces


def _why_partial(block: CodeBlock, old: str, hypothesis: str) -> str | None:
    if block.language in ("diff", "patch") and not block.path.endswith((".diff", ".patch")):
        return "is a diff"
    if PIECE.search(_last_sentence(block)) and len(block.body) < len(old) / 2:
        return "is only a part"
    return why_partial(block.path, old, block.body, hypothesis)


def _is_no_code(block: CodeBlock, old: str) -> bool:
    """Whether it is empty, a shell command, or bare numbers such as a program prints."""
    if not block.body.strip():
        return True
    if block.language in SHELL_LANGUAGES and PurePosixPath(block.path).suffix not in SHELL_SUFFIXES:
        return not defined_names(block.body) & defined_names(old)
    return bool(re.search("[A-Za-z]", old)) and not any(character.isalpha() for character in block.body)


def _belongs_to(block: CodeBlock, other: CodeBlock, old: str) -> bool:
    """Whether a block that could pass for the file is a piece of `other`, or an example for it."""
    if _same(other.body, old):
        return False
    if is_fragment_of(block.path, block.body, other.body):
        return True
    if block.labelled or block.start <= other.start:
        return False
    is_other_language = bool(other.language) and block.language != other.language
    if not is_other_language or len(block.body) >= len(other.body):
        return False
    return max(likeness(block.body, old), likeness(block.body, other.body)) < ALIKE


def _is_meant_for_file(block: CodeBlock, old: str) -> bool:
    return block.labelled or bool(defined_names(block.body) & defined_names(old))


def _contradicts(piece: CodeBlock, whole: CodeBlock, old: str) -> bool:
    """Whether it gives a part of the file differently, so that it may be a correction or another option."""
    lines = _code_lines(piece.body)
    if lines <= _code_lines(whole.body) or lines <= _code_lines(old) or is_usage_of(piece.body, whole.body):
        return False
    starts_in_the_middle = piece.body.startswith((" ", "\t")) and piece.language == whole.language
    return starts_in_the_middle or bool(defined_names(piece.body) & defined_names(whole.body))


def _is_written_again_unfenced(whole: CodeBlock, old: str, blocks: list[CodeBlock], answer: str) -> bool:
    """Whether the words after the block define one of the file's names, which makes the block a likely draft."""
    if is_prose(whole.path):
        return False
    words = [block.introduction for block in blocks if block.start > whole.start]
    words.append(answer[blocks[-1].end :])
    unfenced = "\n".join(words)
    return bool(definition_heads(unfenced) & definition_heads(old))


def _last_sentence(block: CodeBlock) -> str:
    return re.split(r"\n|(?<=[.!?]) ", block.introduction.strip())[-1]


def _code_lines(text: str) -> set[str]:
    """Without what a quotation adds: comments, and dots for the lines that it skips."""
    lines = {LINE_COMMENT.sub("", line).strip() for line in text.splitlines()}
    return lines - {"", "..."}


def _same(one: str, other: str) -> bool:
    return one.split() == other.split()
