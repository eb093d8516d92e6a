"""Find the claims in any node, including one that a person or a model wrote in words."""

import re
from collections.abc import Sequence

from sapwood.agents.tune.claims import Claim
from sapwood.agents.tune.constants import SIGNED_NUMBER, Constant, Constants, Rank
from sapwood.agents.tune.steps import BOTH_SIDES, DOWN, UP
from sapwood.agents.tune.stored import read_plan
from sapwood.search.tree import Node

SIDE_WORDS = {
    UP: re.compile(r"\b(too (low|small|few)|rais(e|ing)|increas|doubl|higher|larger|bigger|more\b)", re.IGNORECASE),
    DOWN: re.compile(r"\b(too (high|large|big|many)|lower|decreas|reduc|halv|smaller|fewer|less\b)", re.IGNORECASE),
}
CLAUSE_BREAK = re.compile(r"[,;.] | and | but ")
TARGET_VALUE = re.compile(rf"(?:\bto |= ?)({SIGNED_NUMBER})(?![\w%])")
# "Learning rate" names LEARNING_RATE, but the word "a" does not name A.
LONGEST_CASE_SENSITIVE_NAME = 2


def claims_of(node: Node, constants: Constants) -> list[Claim]:
    """Read the tune coordinator's plan, or else the constants that the node's words name."""
    if planned := read_plan(node, constants):
        return [planned]
    return _claims_in(node.hypothesis, constants) or _claims_in("; ".join(node.plan.values()), constants)


def _claims_in(text: str, constants: Constants) -> list[Claim]:
    clauses = CLAUSE_BREAK.split(text)
    claims = []
    for constant in constants.values():
        if not constant.name or constant.rank is Rank.STRUCTURAL:
            continue
        if claim := _claim_about(constant, clauses):
            claims.append(claim)
    in_named_files = [claim for claim in claims if claim.constant.path in text]
    return in_named_files or claims


def _claim_about(constant: Constant, clauses: Sequence[str]) -> Claim | None:
    """What the first clause that names the constant says of it."""
    name = _name_pattern(constant.name)
    for clause in clauses:
        if not name.search(clause):
            continue
        # The name itself may hold a word such as "lower".
        rest = name.sub("", clause)
        sides = tuple(side for side, words in SIDE_WORDS.items() if words.search(rest))
        first = None
        if target := TARGET_VALUE.search(rest.rstrip(".")):
            first = constant.value_from(target[1])
        return Claim(constant, sides or BOTH_SIDES, first=first)
    return None


def _name_pattern(name: str) -> re.Pattern[str]:
    any_separator = re.sub("[_-]", "[-_ ]", name)
    flags = re.IGNORECASE if len(name) > LONGEST_CASE_SENSITIVE_NAME else re.NOFLAG
    return re.compile(rf"\b{any_separator}\b", flags)
