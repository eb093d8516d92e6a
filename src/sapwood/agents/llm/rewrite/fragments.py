"""Tell a whole new version of a file from a piece of one, by what it leaves out of the old."""

import ast
import builtins
import difflib
import re

from sapwood.agents.llm.rewrite.code_blocks import is_prose, parse_python

COMMENT_START = r"(?:.*(?:\bpass|\.\.\.|\{)\s*)? (?:\#|//|/\*|<!--|--|;|%|[*_]?[\[(])"
SAMENESS = r"""(?:
    unchanged | omitted | \bsnip\b | (?:same\ )?as\ (?:before|above) | no\ changes?\b | for\ brevity
    | (?:remains?|stays?|is|are)\ the\ same | \bsame\ as\ (?:the\ )?(?:original|previous)
)"""
OLD_PART = r"""(?:
    (?:rest|remainder)\ of\ (?:the\ |your\ )?(?:\w+\ )?(?:file|code|class|function|module|prompt|text|document)
    | (?:existing|previous|original|remaining|other)\ (?:code|functions|methods|imports|content|sections|settings)
)"""
# A line that says nothing about the code beside it.
PLACEHOLDER = re.compile(
    rf"""\s*(?:
        {COMMENT_START} \s* (?: \.\.\. | … | (?:the\ |your\ )?{OLD_PART} | {SAMENESS}\W*$ )
        | (?:\.\.\.|…) .* (?:{SAMENESS}|{OLD_PART})
        # Dots, alone or in place of a body.
        | (?:.*[:{{])? \s* (?:\.\.\.|…) \s* (?:\}}|\#.*)? \s*$
    )""",
    re.VERBOSE | re.IGNORECASE,
)
# A comment that may stand for old lines, or only describe new ones.
REMARK = re.compile(rf"\s*{COMMENT_START} .* (?:{SAMENESS}|{OLD_PART})", re.VERBOSE | re.IGNORECASE)
DIFF_HEADER = re.compile(r"^(@@ .*@@|\+\+\+ \S)", re.MULTILINE)
# In most languages and settings files: an unindented function or type, or a name or key with its value.
DEFINITION = re.compile(
    r"""^(?:\w[\w:<>,*&]*[ ][*&]*)+ (\w+) [ ]*[({]
    | ^(?:\w+[ ])* (\w+) [ ]*(?:=|:(?!:))
    | ^[ ]{0,4}"(\w+)":""",
    re.VERBOSE | re.MULTILINE,
)
REMOVAL = re.compile(r"\b(remov|delet|drop|strip|eliminat)", re.IGNORECASE)
DEAD_CODE = re.compile(r"\b(unused|dead)\b", re.IGNORECASE)
READS_INPUT = re.compile(r"\binput\(|\bstdin\b|\bargv\b")
# Only the start of a line is matched, which bounds the time that a very long one takes.
MATCHED_CHARACTERS = 200
MISSING_NAMES_LISTED = 5
Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef
Assignment = ast.Assign | ast.AnnAssign


def why_partial(path: str, old: str, new: str, hypothesis: str = "") -> str | None:
    """What shows that `new` is not the whole file. It need not keep what the hypothesis removes."""
    if DIFF_HEADER.search(new) and not DIFF_HEADER.search(old):
        return "is a diff"
    if elision := _elision(old, new):
        return f"has `{elision}` in place of a part"
    if is_prose(path):
        return None
    if _is_all_indented(new) and not _is_all_indented(old):
        return "starts in the middle"
    if _imports_itself(path, new) and not _imports_itself(path, old):
        return "only uses the file"
    if missing := _missing_names(path, old, new, hypothesis):
        return f"lacks {', '.join(sorted(missing)[:MISSING_NAMES_LISTED])}"
    return None


def _missing_names(path: str, old: str, new: str, hypothesis: str) -> set[str]:
    old_module = parse_python(old) if path.endswith(".py") else None
    new_module = parse_python(new) if old_module else None
    if old_module and new_module:
        lost = _still_wanted(_lost_interface(old_module, new_module), hypothesis)
        return lost | _used_but_undefined(old_module, new_module)
    if old_module and _is_script(old_module):
        # A script need keep no name, and the evaluation will show the model its syntax error.
        return set()
    return _still_wanted(_lost_definitions(old, new), hypothesis)


def is_fragment_of(path: str, code: str, other: str) -> bool:
    """Whether `code` lacks top-level names that `other` has, and can't stand without them."""
    if is_prose(path):
        return False
    names = defined_names(code)
    has_fewer_names = names < defined_names(other)
    other_module = parse_python(other) if path.endswith(".py") else None
    if other_module is None:
        return bool(names) and has_fewer_names
    module = parse_python(code)
    if module and _used_but_undefined(other_module, module):
        return True
    is_program = _is_script(module) if module else bool(READS_INPUT.search(code))
    if is_program:
        return False
    return has_fewer_names or _is_script(other_module)


def is_usage_of(code: str, other: str) -> bool:
    """Whether both are Python, and `code` uses the functions or classes of `other` and defines none of them."""
    module = parse_python(code)
    other_module = parse_python(other)
    if module is None or other_module is None:
        return False
    offered = _functions_and_classes(other_module.body)
    return bool(offered & _used_names(module)) and not offered & _functions_and_classes(module.body)


def defined_names(text: str) -> set[str]:
    return {"".join(groups) for groups in DEFINITION.findall(text)}


def definition_heads(text: str) -> set[str]:
    """How each definition starts, such as `def solve(` or `RATE =`."""
    return {definition[0] for definition in DEFINITION.finditer(text)}


def _elision(old: str, new: str) -> str | None:
    """A line such as `# rest unchanged`, which stands where lines of the old file have gone."""
    old_lines = [line for line in old.splitlines() if line.strip()]
    new_lines = [line for line in new.splitlines() if line.strip()]
    added = set(new_lines) - set(old_lines)
    placeholders = {line for line in added if PLACEHOLDER.match(line[:MATCHED_CHARACTERS])}
    remarks = placeholders | {line for line in added if REMARK.match(line[:MATCHED_CHARACTERS])}
    if not remarks:
        return None
    for _, old_start, old_end, new_start, new_end in difflib.SequenceMatcher(None, old_lines, new_lines).get_opcodes():
        gone = old_lines[old_start:old_end]
        written = [line for line in new_lines[new_start:new_end] if line not in remarks and line.strip() != "pass"]
        for index in range(new_start, new_end):
            line = new_lines[index]
            if line not in remarks:
                continue
            describes_code = bool(written) and line not in placeholders and not _ends_its_scope(new_lines, index)
            if not describes_code and not _are_rewritten(gone, written):
                return line.strip()
    return None


def _ends_its_scope(lines: list[str], index: int) -> bool:
    return index + 1 == len(lines) or _indent(lines[index + 1]) < _indent(lines[index])


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())


def _are_rewritten(gone: list[str], written: list[str]) -> bool:
    return len(gone) <= len(written) and all(difflib.get_close_matches(line, written) for line in gone)


def _imports_itself(path: str, code: str) -> bool:
    module = re.escape(path.removesuffix(".py").replace("/", "."))
    return bool(re.search(rf"^(from|import) {module}(\s|$)", code, re.MULTILINE))


def _is_all_indented(text: str) -> bool:
    lines = [line for line in text.splitlines() if line.strip()]
    return bool(lines) and all(line[0] in " \t" for line in lines)


def _still_wanted(names: set[str], hypothesis: str) -> set[str]:
    if not REMOVAL.search(hypothesis):
        return names
    if DEAD_CODE.search(hypothesis):
        return set()
    return names - set(re.findall(r"\w+", hypothesis))


def _lost_definitions(old: str, new: str) -> set[str]:
    """Without a parser, functions and the names that the old file writes only once are taken to be for others."""
    if "main" in defined_names(old) & defined_names(new):
        return set()
    words = re.findall(r"\w+", old)
    interface = {name for name in defined_names(old) if words.count(name) == 1}
    interface |= {function for function, _, _ in DEFINITION.findall(old) if function}
    return interface - set(re.findall(r"\w+", new))


def _used_but_undefined(old: ast.Module, new: ast.Module) -> set[str]:
    """What the new code takes from parts of the old file that it leaves out."""
    if any(isinstance(node, ast.alias) and node.name == "*" for node in ast.walk(new)):
        return set()
    provided = set(_definitions(old.body))
    for node in old.body:
        if isinstance(node, ast.Import | ast.ImportFrom):
            provided |= _bound_names(node)
    return (_used_names(new) & provided) - _bound_names(new) - set(dir(builtins))


def _lost_interface(old: ast.Module, new: ast.Module) -> set[str]:
    """The public names that the old file has for others to use, and the new one does not."""
    if _is_script(old) and _is_script(new):
        # Else it may be one function of a module, with a call to show it off.
        shares_functions = _functions_and_classes(old.body) & _functions_and_classes(new.body)
        if READS_INPUT.search(ast.unparse(new)) or not shares_functions:
            return set()
    new_definitions = _definitions(new.body)
    lost = _interface(old.body) - _bound_names(new)
    for name, before in _definitions(old.body).items():
        after = new_definitions.get(name)
        if isinstance(before, ast.ClassDef) and isinstance(after, ast.ClassDef):
            lost |= _interface(before.body) - _bound_names(after)
    return lost


def _interface(body: list[ast.stmt]) -> set[str]:
    """Its public functions and classes, and the public values that it has no use for itself."""
    used: set[str] = set()
    for node in body:
        used |= _used_names(node)
        used |= {each.attr for each in ast.walk(node) if isinstance(each, ast.Attribute)}
    names = _functions_and_classes(body) | (_definitions(body).keys() - used)
    return {name for name in names if not name.startswith("_")}


def _functions_and_classes(body: list[ast.stmt]) -> set[str]:
    return {node.name for node in body if isinstance(node, Definition)}


def _is_script(module: ast.Module) -> bool:
    """Whether it acts or reads its input when it is run, and does not only define things."""
    for node in module.body:
        if isinstance(node, ast.If | ast.For | ast.While | ast.With):
            return True
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
            return True
        if isinstance(node, Assignment) and READS_INPUT.search(ast.unparse(node)):
            return True
    return False


def _definitions(body: list[ast.stmt]) -> dict[str, ast.stmt]:
    found: dict[str, ast.stmt] = {}
    for node in body:
        if isinstance(node, Definition):
            found[node.name] = node
        elif isinstance(node, Assignment):
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            for target in targets:
                found |= dict.fromkeys(_bound_names(target), node)
    return found


def _used_names(syntax: ast.AST) -> set[str]:
    return {node.id for node in ast.walk(syntax) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)}


def _bound_names(syntax: ast.AST) -> set[str]:
    names: set[str] = set()
    for node in ast.walk(syntax):
        if isinstance(node, Definition):
            names.add(node.name)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            names.add(node.id)
        elif isinstance(node, ast.arg):
            names.add(node.arg)
        elif isinstance(node, ast.alias):
            names.add((node.asname or node.name).partition(".")[0])
    return names
