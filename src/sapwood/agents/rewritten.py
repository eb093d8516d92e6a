"""The whole files in a reply's final answer. Where that is in doubt, the reply is refused with the reason."""

import re
from collections.abc import Mapping
from pathlib import PurePosixPath

from sapwood.agents.code_blocks import Block, find_blocks
from sapwood.agents.fragments import defined_names, depends_on, why_partial
from sapwood.agents.reasoning import final_answer
from sapwood.agents.roles import RefusedError
from sapwood.text import likeness

SHELL_LANGUAGES = ("bash", "sh", "shell", "zsh", "console", "output")
SHELL_SUFFIXES = (".sh", ".bash", ".zsh", "")
# The words that tell what a further block is. They are English, so a reply in another language is refused sooner.
EXAMPLE = re.compile(
    r"\b(examples?|usage|e\.g|for instance|inputs?|outputs?|prints|tests?|(use|run|call|try) (it|this|them)"
    r"|to (use|run|call|try|verify|check)|can (use|run|call))\b",
    re.IGNORECASE,
)
EXAMPLE_COMMENT = re.compile(r"\s*(#|//)\s*(example|usage)", re.IGNORECASE)
CORRECTION = re.compile(
    r"\b(correct(ed|ion)|final|fix(ed)?|wrong|mistake|bug|fails|actually|wait|oops|sorry|instead|revised|better"
    r"|simpler|shorter|no(?=[,.]))\b",
    re.IGNORECASE,
)
ALTERNATIVE = re.compile(r"\b(alternative(ly)?|another (option|way|approach)|if you prefer)\b|^\W*or\b", re.IGNORECASE)
RETRACTION = re.compile(
    r"(^|[.!?] )\W*(no[,.]|wait[,.!]|oops|scratch that|on second thought|hmm)"
    r"|\b(that|this)('s| is| was) (wrong|incorrect|not right)|\b(that|this) (won't|doesn't|does not|will not) work",
    re.IGNORECASE | re.MULTILINE,
)
PIECE = re.compile(
    r"\b(replace|change|add|insert|append)\b.{0,30}\b(lines?|section|paragraph|snippet|(to|at) the (end|top))\b",
    re.IGNORECASE,
)
FILE_NAME = re.compile(r"\W*[\w/-]+\.\w+\W*")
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
    chosen = _final_versions(blocks, shown, hypothesis)
    changed = {}
    for block in chosen:
        if RETRACTION.search(_words_after(block, chosen, blocks, answer)):
            raise RefusedError(f"it took back its {block.path}, and gave no other.")
        old = shown[block.path]
        if not _same(block.body, old):
            changed[block.path] = block.body.replace("\n", "\r\n") if "\r\n" in old else block.body
    if not changed:
        raise RefusedError("it changed nothing.")
    return changed


def _answer(reply: str, shown: Mapping[str, str]) -> str:
    spans = [(block.start, block.end) for block in find_blocks(reply, shown)]
    answer = final_answer(reply, spans, subject="".join(shown.values()))
    if answer is None:
        raise RefusedError("its reasoning never ended, so it held no answer.")
    return answer


def _final_versions(blocks: list[Block], shown: Mapping[str, str], hypothesis: str) -> list[Block]:
    versions: dict[str, Block] = {}
    # For each file, why its latest block can't be written. A whole version after that block settles it.
    problems: dict[str, str] = {}
    for block in blocks:
        path = block.path
        old = shown[path]
        earlier = versions.get(path)
        if _is_no_code(block, old) or (earlier and _only_illustrates(block, earlier, old)):
            continue
        if partial := _why_partial(block, old, hypothesis):
            if _is_meant_for_file(block, old) or len(blocks) == 1:
                problems[path] = f"its block for {path} {partial}. Write the whole file, with every part of it."
        elif earlier and not _supersedes(block, earlier, old):
            problems[path] = f"more than one block could be {path}. Give one block for it, and no other."
        else:
            versions[path] = block
            problems.pop(path, None)
    if problems:
        raise RefusedError(next(iter(problems.values())))
    if not versions:
        raise RefusedError("no block in it is the whole file.")
    return list(versions.values())


def _why_partial(block: Block, old: str, hypothesis: str) -> str | None:
    if block.language in ("diff", "patch") and not block.path.endswith((".diff", ".patch")):
        return "is a diff"
    if PIECE.search(_last_sentence(block)) and len(block.body) < len(old) / 2:
        return "is only a part"
    return why_partial(block.path, old, block.body, hypothesis)


def _is_no_code(block: Block, old: str) -> bool:
    """Whether it is empty, a shell command, or bare numbers such as a program prints."""
    if not block.body.strip():
        return True
    if block.language in SHELL_LANGUAGES and PurePosixPath(block.path).suffix not in SHELL_SUFFIXES:
        return not defined_names(block.body) & defined_names(old)
    return bool(re.search("[A-Za-z]", old)) and not any(character.isalpha() for character in block.body)


def _only_illustrates(block: Block, earlier: Block, old: str) -> bool:
    """Whether a block after a whole version is an example, or a quotation from the old or the new file."""
    if _imports_own_file(block):
        return True
    if CORRECTION.search(block.introduction):
        return False
    if EXAMPLE.search(_last_sentence(block)) or EXAMPLE_COMMENT.match(block.body) or _same(block.body, old):
        return True
    if depends_on(block.body, earlier.body) and not defined_names(block.body) & defined_names(earlier.body):
        return True
    quotes = _lines(block.body) <= _lines(earlier.body) or _lines(block.body) <= _lines(old)
    return quotes and why_partial(block.path, old, block.body) is not None


def _is_meant_for_file(block: Block, old: str) -> bool:
    """Whether a block that is not the whole file is a try at changing it, and no aside."""
    if defined_names(block.body) & defined_names(old):
        return True
    if EXAMPLE.search(_last_sentence(block)):
        return False
    return block.labelled or bool(CORRECTION.search(block.introduction) or PIECE.search(block.introduction))


def _supersedes(block: Block, earlier: Block, old: str) -> bool:
    """Whether the later of two whole versions is clearly the final one."""
    if _same(block.body, earlier.body) or _same(earlier.body, old):
        return True
    sentence = _last_sentence(block)
    if EXAMPLE.search(sentence) or ALTERNATIVE.search(sentence):
        return False
    if depends_on(block.body, earlier.body):
        return False
    # It is headed as some other file.
    if FILE_NAME.fullmatch(sentence) and not block.labelled:
        return False
    if CORRECTION.search(block.introduction) or defined_names(block.body) & defined_names(old):
        return True
    return max(likeness(block.body, old), likeness(block.body, earlier.body)) >= ALIKE


def _words_after(block: Block, chosen: list[Block], blocks: list[Block], answer: str) -> str:
    """What the answer says after this block, until it turns to another file."""
    words = []
    for later in blocks[blocks.index(block) + 1 :]:
        words.append(later.introduction)
        if any(later.path == other.path for other in chosen if other is not block):
            return "\n".join(words)
    return "\n".join([*words, answer[blocks[-1].end :]])


def _imports_own_file(block: Block) -> bool:
    module = re.escape(block.path.removesuffix(".py").replace("/", "."))
    return bool(re.search(rf"^(from|import) {module}(\s|$)", block.body, re.MULTILINE))


def _last_sentence(block: Block) -> str:
    return re.split(r"\n|(?<=[.!?]) ", block.introduction.strip())[-1]


def _lines(text: str) -> set[str]:
    return {line.strip() for line in text.splitlines() if line.strip()}


def _same(one: str, other: str) -> bool:
    return one.split() == other.split()
