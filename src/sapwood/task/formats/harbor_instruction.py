"""What a Harbor instruction says about each file that it names.

Only known wordings make a file editable. One that is missed costs a question, and one that is misread could open
the scoring harness.
"""

import re
from collections.abc import Iterator
from enum import Enum, auto
from itertools import pairwise
from typing import NamedTuple

from sapwood.task.formats.harbor_image import BUILD_FILE, Image, Name
from sapwood.task.formats.harbor_markdown import Block, blocks_of


class Says(Enum):
    EDITABLE = auto()
    READ_ONLY = auto()
    # "Speed up X", which does not rule other files out.
    IMPROVE = auto()
    NOTHING = auto()


# In the wordings below, the text is in lower case, and FILES stands for one name or a run of them.
FILES = "§"
# How many characters on each side of a name a wording may span.
REACH = 200
WORD = re.compile(r"`([^`\n]+)`|((?:\.?/)?[\w*][\w./*-]*[\w/*])")
RUN_OF_NAMES = re.compile(r"§(?:\s?(?:,? (?:and/or|and|or|nor|&|plus)|,)? ?§)*")
SENTENCE_END = re.compile(r"[.;!?](?:\s+|$)|(?<!thing)(?<!all)(?<!file)(?<!files),? but (?!not )")
FRAGMENT_END = re.compile(r"[,;:.!()\[\]—–→←#]|\s-+\s|^\s*-\s|<-|->")

EDIT = r"(?:edit|modify|change|touch|alter|rewrite|update|overwrite|write to|work (?:in|on)|make \w+ (?:to|in))"
EDITED = r"(?:edited|modified|changed|touched|altered|rewritten|updated)"
CHANGES = r"(?:changes|edits|modifications|work)"
MAY = r"(?:may|can|should|must|will|need to|needs to|(?:are|is|'re) (?:allowed |permitted |free |expected )?to)"
NOT = r"(?:\b(?:not|never|cannot|no|nor|neither|without|avoid|refrain|forbidden|prohibited|disallowed)\b|n't\b)"
CONDITION = r"\b(?:if|unless|when|whenever|whether)\b"
EXCEPT = r"(?:except(?: for)?|other than|apart from|aside from|besides|but|outside(?: of)?)"
LOCKED = r"(?:readonly|fixed|frozen|locked|immutable|(?:hash-)?protected|hash-pinned|off.limits|unchanged|untouched)"
EDITABLE = r"(?:editable|modifiable|writable|writeable|mutable)"
# What may stand between a verb and the file that is its object.
THE = r":? (?:(?:the|this|these|any|of|two|three|following|single|source|files?|script|module|folder|directory):? )*"
ELSEWHERE = r"(?:that|what|which|by|with|so|to|from|scores?|reward|called|used|imported|listed|named|timed|measured)\b"
PART = rf"(?:(?:(?!{ELSEWHERE})[^\s,:]+ ){{1,6}}(?:in|inside|under|of) )?"
OBJECT = rf"{THE}{PART}(?:the )?(?:file )?§"
KIND = r"(?: (?:files?|folder|directory|module|script))?"
ONLY_FILE = rf"only (?:\w+ )?(?:files?|ones?|thing) (?:that |which )?(?:(?:you ?)?{MAY} |you |to )(?:be )?"
ONLY_EDITABLE = rf"(?:{ONLY_FILE}(?:{EDIT}|{EDITED})|only {EDITABLE} files?)"
# What comes before a verb that gives an order.
ORDER = rf"(?:^\W*|[,:(—–-] ?|(?:\b|(?='))(?:and|then|so|please|you|always|{MAY}|(?:sure|remember|have|asked) to) )"
END = r"(?= ?(?:$|[,:()—–]|-+ |and |§))"


def _any(*wordings: str) -> re.Pattern[str]:
    return re.compile("|".join(wordings))


# These forbid every other file, so their negation is no negation of the edit.
ALL_OTHERS_LOCKED = _any(
    rf"{NOT} (?:\w+ to )?{EDIT} (?:anything|any (?:\w+ )?files?|files)(?: else)?,? {EXCEPT}{THE}§{KIND}{END}",
    rf"\b{EDIT} (?:nothing|no (?:\w+ )?files?),? {EXCEPT}{THE}§{KIND}{END}",
    rf"\b(?:everything|every file|all files|all)(?: else)? {EXCEPT}{THE}§,? (?:is|are) {LOCKED}",
    rf"\b(?:everything|every file|all files) (?:is|are) {LOCKED},? {EXCEPT}{THE}§{END}",
    rf"\b(?:nothing|no files?) {EXCEPT}{THE}§ {MAY} be {EDITED}",
)
FORBIDS = _any(
    rf"{NOT}(?: \S+){{0,4}}? (?:{EDIT}|editing|modifying|changing|touching|{CHANGES} to)(?:,? (?:or )?\w+){{0,4}}?"
    r"(?:(?<! in)(?<! of)(?<! from)(?<! by)(?<! to)(?<! with)(?<! inside)|(?:(?<=files)|(?<=file)|(?<=thing)) \w+)"
    r"[:,]? \(?§(?!'s)",
    rf"\b(?:readonly(?: \w+)?:?|{LOCKED}(?: files?)?:|not {EDITABLE}:|not|never|{EXCEPT}) §(?!'s)",
    rf"(?<! in )(?<! of )§{KIND},? (?:which )?(?:is|are|stays?|remains?|{MAY} (?:stay|remain|be left|be)) {LOCKED}",
    rf"(?<! in )(?<! of )§{KIND} (?:\w+ )?\w*{NOT} (?:to )?(?:be )?(?:{EDITED}|{EDITABLE}|change)",
    rf"\b(?:leave|keep){THE}§{KIND} (?:alone|as is|as it is|as they are|intact|{LOCKED})",
)
ALLOWS = _any(
    rf"(?:{ORDER}|are |'re )only (?:ever |{MAY} |(?:allowed|permitted) to )?(?:{EDIT}|be editing){OBJECT}",
    rf"{ORDER}{EDIT} (?:only|just|solely|exclusively)(?: in| to)?{OBJECT}",
    rf"{ORDER}{EDIT}{OBJECT}{KIND},? \(?(?:only|alone|exclusively|(?:and )?nothing else|and no other files?){END}",
    rf"\bonly{OBJECT}{KIND} (?:{MAY} (?:be {EDITED}|change)|(?:is|are) (?:{EDITABLE}|yours))",
    rf"§ (?:is|are) the {ONLY_EDITABLE}",
    rf"\b{ONLY_EDITABLE}(?: is| are|:){THE}§",
    rf"\b{CHANGES} (?:\w+ ){{0,2}}(?:(?:limited|restricted|confined) to|only (?:in|to)){THE}§",
    rf"\b(?:limit|restrict|confine|keep) (?:\w+ ){{0,2}}{CHANGES} (?:to|in|within){THE}§",
    rf"^(?:the )?§{KIND} (?:(?:is|are) {EDITABLE}|(?:may|can) be {EDITED})$",
    rf"^you (?:may|can|are (?:allowed|permitted|free) to) {EDIT}{THE}§(?:$|,? (?:but )?not )",
)
IMPROVES = _any(
    rf"(?!.*§,? and (?:you|your|the score)\b)^.*?(?:{ORDER}|\b(?:is|you|need|needs) to )"
    rf"(?:{EDIT}|optimi[sz]e|improve|speed up|fix|repair|debug|"
    rf"implement|complete|finish|tune|refactor|reduce|shorten|write|create|make|put|save|produce){OBJECT}"
    r"(?! (?:print|report|output|score|pass|return|say|show|succeed))",
    r"\b(?:write|save) (?:your|the|an?) (?:\w+ ){1,3}(?:to|as):? §",
)
# Whole fragments: a table's cell, a heading, or what stands before a colon or in brackets.
EDITABLE_LABEL = _any(
    rf"(?:only )?(?:(?:you )?{MAY} )?(?:only )?{EDIT}(?: only)?(?: this| these| me| here| it)?(?: files?| one)?"
    r"(?: only| freely)?",
    rf"{EDITABLE}(?: \w+)?|allowed files?|read.write|rw|yours(?: to {EDIT})?",
    rf"(?:the )?(?:only )?(?:files?|what) (?:that )?(?:to|you(?: ?{MAY})?) {EDIT}",
    rf"(?:files? (?:that )?)?(?:may|can) be {EDITED}",
)
READ_ONLY_LABEL = _any(
    r"(?!.*\b(?:rest|else|others?)\b)(?:.* )?readonly(?: .*)?",
    rf"ro|{LOCKED}(?: files?)?|(?:not |non-?|un){EDITABLE}(?: files?)?",
    rf".*{NOT} (?:\w+ to |be |to )?(?:{EDIT}|{EDITED})(?: this| these| it| them)?(?: files?)?",
)
YES = re.compile(r"(?:yes|y|true)\b|[✓✔✅☑]")
NO = re.compile(r"(?:no|n|false|never)\b|[✗✘❌🚫]")
# A tick to some writers and a cross to others.
CROSS = re.compile(r"x\b")
THE_LIST = re.compile(
    r"\b(?:these|this|the following)(?: \w+)??(?: files?)?(?= only|:|$| may| are| must)|the files.* below"
)
# After these words a run of names is still the verb's object, and not the start of another clause.
AFTER_OBJECT = re.compile(r" ?(?:$|[^\w\s']|(?:only|alone|and|to|in|for|so|files?|folders?)\b)")
# In "the functions invoked in X", the verb's object may lie in another file than X.
INDIRECT = re.compile(r"\b(?:in|inside|under|of) (?:the )?(?:file )?$")


class Statement(NamedTuple):
    says: Says
    name: Name
    # Whether the file is itself the object of a verb or label, or a bare entry of a list.
    is_firm: bool = False


def statements(instruction: str, image: Image) -> list[Statement]:
    found: list[Statement] = []
    for block in blocks_of(instruction):
        if block.cells:
            found += _row(block, image)
        else:
            found += _prose(block, image)
    return found


def _masked(text: str, image: Image) -> tuple[str, list[list[Name]]]:
    """The text as the wordings expect it, and the names behind each FILES in it."""
    names: list[Name] = []

    def mask(match: re.Match[str]) -> str:
        word = (match[1] or match[2]).strip()
        is_path = match[1] or re.search(r"[./]", word) or BUILD_FILE.search(word)
        if is_path and (name := image.find(word)):
            names.append(name)
            return FILES
        return re.sub(r"\W", "_", word) if match[1] else word

    text = WORD.sub(mask, text.replace(FILES, "")).lower()
    text = re.sub(r"""["'“‘]§["'”]""", FILES, text)
    # A line break between a sentence and a label ends the sentence.
    text = re.sub(r"\n(?=[\w -]{1,30}:)(?<=§\n)", ". ", text)
    text = re.sub(r"\bread[-‑\s]?only\b", "readonly", " ".join(text.split()))
    text = re.sub(r"§ \(([^()§]*)\)", _without_aside, text)
    remaining = iter(names)
    runs = []
    for run in RUN_OF_NAMES.findall(text):
        runs.append([next(remaining) for _ in range(run.count(FILES))])
    return RUN_OF_NAMES.sub(FILES, text), runs


def _without_aside(match: re.Match[str]) -> str:
    is_aside = _label(match[1]) is Says.NOTHING and not re.search(rf"{NOT}|{CONDITION}|only|nothing", match[1])
    return FILES if is_aside else match[0]


def _label(text: str) -> Says:
    fragments = [re.sub(r"^\W+|\W+$", "", each) for each in FRAGMENT_END.split(text) if FILES not in each]
    if any(map(READ_ONLY_LABEL.fullmatch, fragments)):
        return Says.READ_ONLY
    is_denied = any(NO.fullmatch(each) for each in fragments)
    if FILES not in text and any(map(EDITABLE_LABEL.fullmatch, fragments)):
        return Says.READ_ONLY if is_denied else Says.EDITABLE
    return Says.NOTHING


def _wording(before: str, after: str) -> Says:
    """What a sentence says of the names that stand between these two parts of it."""
    clause = f"{before[-REACH:]}{FILES}{after[:REACH]}".strip()
    if ALL_OTHERS_LOCKED.search(clause):
        return Says.EDITABLE
    if FORBIDS.search(clause):
        # "Never change the tests, except in X" forbids nothing of X, but neither is it a rule that can be trusted.
        is_exempt = re.search(rf"(?:{NOT}|{LOCKED}).*\b{EXCEPT}\b", before)
        return Says.NOTHING if is_exempt else Says.READ_ONLY
    label = re.search(r"([^,:]+): ?$", before[-REACH:])
    if label and (says := _label(label[1])) is not Says.NOTHING:
        return says
    if re.search(rf"{NOT}|{CONDITION}|^,? ?or ", before):
        return Says.NOTHING
    if ALLOWS.search(clause) and not re.match(rf"[^,]*{CONDITION}", after):
        return Says.EDITABLE
    return Says.IMPROVE if IMPROVES.search(clause) else Says.NOTHING


def _sentence(sentence: str, runs: Iterator[list[Name]], lead: Says) -> Iterator[Statement]:
    parts = sentence.split(FILES)
    for index, (before, after) in enumerate(pairwise(parts)):
        names = next(runs)
        label = _label_after(after, is_last=index == len(parts) - 2)
        opening = _wording(before, "")
        is_firm = not INDIRECT.search(before)
        goes_on = label is not Says.NOTHING or not AFTER_OBJECT.match(after)
        if len(names) > 1 and opening in (Says.EDITABLE, Says.IMPROVE) and goes_on:
            # "Edit only a.py, b.py scores it."
            yield Statement(opening, names[0], is_firm)
            names = names[1:]
            before = ""
        elif len(names) > 1 and _starts_late(before, after):
            # "After reading a.py, b.py is the only file to edit."
            yield from (Statement(Says.NOTHING, name) for name in names[:-1])
            names = names[-1:]
        says = _wording(before, after)
        if label is Says.READ_ONLY or (label is Says.EDITABLE and says is not Says.READ_ONLY):
            says = label
        if says is Says.NOTHING and index == 0 and not re.search(r"\w", before):
            says = _inherit(lead, after)
            # An entry with words of its own may be a remark, and no part of the list.
            is_firm = not re.search(r"\w", after)
        yield from (Statement(says, name, is_firm) for name in names)


def _starts_late(before: str, after: str) -> bool:
    """Whether a run of names may begin in the clause before the one that makes it editable."""
    if _wording(before, after) is not Says.EDITABLE:
        return False
    has_own_verb = re.search(r"\w $", before) and not re.search(r"\b(only|the|files|both|except|but|than) $", before)
    return after.startswith(" is ") or bool(has_own_verb and after.startswith((" are ", " may ", " can ")))


def _label_after(text: str, is_last: bool) -> Says:
    if not re.match(r" ?[-:(\[—–→←#<]", text):
        return Says.NOTHING
    # In "a.py: edit b.py" the label is not about a.py.
    return _label(text if is_last else text[: text.find(")") + 1])


def _inherit(lead: Says, description: str) -> Says:
    """An entry of a list is what its lead-in says, unless its own words cast doubt on that."""
    if lead is Says.EDITABLE and re.search(rf"{NOT}|{LOCKED}|^ (?:is|are|will|\w+s) ", description):
        return Says.NOTHING
    return lead


def _lead(text: str, image: Image) -> Says:
    """What a heading or a lead-in says of the list under it."""
    masked, _ = _masked(text, image)
    last = SENTENCE_END.split(masked.rstrip(".: "))[-1]
    if FILES in last:
        return Says.NOTHING
    before, listed, after = THE_LIST.sub(FILES, last, count=1).partition(FILES)
    if listed:
        return _wording(before, after)
    if len(FRAGMENT_END.split(last)) == 1 and (says := _label(last)) is not Says.NOTHING:
        return says
    return _wording(f"{last} ", "") if text.endswith(":") else Says.NOTHING


def _prose(block: Block, image: Image) -> Iterator[Statement]:
    text, runs = _masked(block.text, image)
    if not runs:
        return
    inherited = Says.NOTHING
    if block.is_item or text.rstrip(".") == FILES:
        inherited = _lead(block.lead, image)
    if block.is_item and re.search(rf"{NOT}(?: \w+){{0,2}}\W*$", block.lead.lower()):
        # The item ends a sentence that its lead-in began, as under "Do not:".
        text = re.sub(r"^(?=\w)", "do not ", text)
    remaining = iter(runs)
    for sentence in SENTENCE_END.split(text):
        yield from _sentence(sentence, remaining, inherited)
        inherited = Says.NOTHING


def _row(block: Block, image: Image) -> Iterator[Statement]:
    cells = [_masked(cell, image) for cell in block.cells]
    headings = [_label(_masked(heading, image)[0]) for heading in block.header]
    headings += [Says.NOTHING] * len(cells)
    subject: list[Name] = []
    said = set()
    for (text, runs), heading in zip(cells, headings, strict=False):
        names = [name for run in runs for name in run]
        if text == FILES and heading is not Says.NOTHING:
            yield from (Statement(heading, name) for name in names)
        elif text.startswith(FILES) and not subject:
            subject = runs[0]
            said.add(_label(text[1:]))
        else:
            said.add(_cell(text, heading))
            yield from (Statement(Says.NOTHING, name) for name in names)
    if Says.READ_ONLY in said:
        says = Says.READ_ONLY
    elif Says.EDITABLE in said:
        says = Says.EDITABLE
    elif any(heading is not Says.NOTHING for heading in headings):
        says = Says.NOTHING
    else:
        says = _inherit(_lead(block.lead, image), " ".join(text for text, _ in cells))
    # A tick or a "yes" is easier to misread than a cell that says "edit".
    is_firm = any(_label(text.removeprefix(FILES)) is says for text, _ in cells)
    yield from (Statement(says, name, is_firm) for name in subject)


def _cell(text: str, heading: Says) -> Says:
    if heading is not Says.NOTHING and YES.match(text):
        return heading
    if heading is Says.READ_ONLY and CROSS.match(text):
        return heading
    if heading is Says.EDITABLE and NO.match(text):
        return Says.READ_ONLY
    if heading is Says.READ_ONLY and NO.match(text):
        return Says.EDITABLE
    return _label(text)
