"""The stored format of claims and trials. Nothing else writes or reads it.

The tune agent has no state of its own: a claim is kept in its node's plan, and the trials in the node's summary.
Released runs hold this text, and a resume reads it back, so none of the constants below may change.

A plan, in which "from" and "short of" are optional:

    {"constant": "RATE in model.py", "move": "raise", "from": "0.008", "short of": "0.064", "refuted if": "..."}

A summary has one such line for each constant that was tried:

    Dev scores for RATE in model.py: 0.001 → 22.9, 0.002 → 17.96, 0.008 → failed.

Constants are named by `Constant.label`, and values are written by `spell`.
"""

import re

from sapwood.agents.tune.claims import Claim, Trials
from sapwood.agents.tune.constants import SIGNED_NUMBER, Constant, Constants, parse, spell
from sapwood.agents.tune.steps import DOWN, UP
from sapwood.search.tree import Node

CONSTANT_FIELD = "constant"
MOVE_FIELD = "move"
NEAR_FIELD = "from"
FAR_FIELD = "short of"
# For people only. It is never read back.
REFUTATION_FIELD = "refuted if"
REFUTATION = "no value on that side improves the dev score"
MOVE_OF_SIDE = {UP: "raise", DOWN: "lower"}
SIDE_OF_MOVE = {move: side for side, move in MOVE_OF_SIDE.items()}

TRIALS_PREFIX = "Dev scores for "
ARROW = " → "
FAILED = "failed"
TRIAL = re.compile(f"({SIGNED_NUMBER}){ARROW}({SIGNED_NUMBER}|{FAILED})")


def write_plan(claim: Claim) -> dict[str, str]:
    """The plan for a claim with one side."""
    plan = {CONSTANT_FIELD: claim.constant.label, MOVE_FIELD: MOVE_OF_SIDE[claim.sides[0]]}
    if claim.near is not None:
        plan[NEAR_FIELD] = spell(claim.near)
    if claim.far is not None:
        plan[FAR_FIELD] = spell(claim.far)
    plan[REFUTATION_FIELD] = REFUTATION
    return plan


def read_plan(node: Node, constants: Constants) -> Claim | None:
    """The inverse of `write_plan`. It is None if another coordinator made the node, or the constant is gone."""
    side = SIDE_OF_MOVE.get(node.plan.get(MOVE_FIELD, ""))
    constant = constants.get(node.plan.get(CONSTANT_FIELD, ""))
    if side is None or constant is None:
        return None
    near = constant.value_from(node.plan.get(NEAR_FIELD, ""))
    far = constant.value_from(node.plan.get(FAR_FIELD, ""))
    return Claim(constant, (side,), near, far)


def has_plan(node: Node) -> bool:
    """Whether the node's plan is in this format, even if its constant is gone."""
    return CONSTANT_FIELD in node.plan and MOVE_FIELD in node.plan


def plans_to_undo(node: Node, earlier: Node) -> bool:
    """Whether `node` would move the same constant as `earlier` the other way, from its value in the file."""
    label = earlier.plan.get(CONSTANT_FIELD)
    move = earlier.plan.get(MOVE_FIELD)
    if not (label and move and has_plan(node)) or NEAR_FIELD in node.plan:
        return False
    return node.plan[CONSTANT_FIELD] == label and node.plan[MOVE_FIELD] != move


def write_trials(constant: Constant, trials: Trials) -> str:
    """One line of a summary."""
    entries = []
    for value, dev in trials.items():
        outcome = FAILED if dev is None else f"{dev:.9g}"
        entries.append(f"{spell(value)}{ARROW}{outcome}")
    return f"{TRIALS_PREFIX}{constant.label}: {', '.join(entries)}."


def read_trials(node: Node, constant: Constant) -> Trials:
    """The inverse of `write_trials`. It is empty if another executor ran the node."""
    line = re.search(rf"{TRIALS_PREFIX}{re.escape(constant.label)}: (.*)\.$", node.summary, re.MULTILINE)
    if not line:
        return {}
    trials: Trials = {}
    for value, outcome in TRIAL.findall(line[1]):
        trials[parse(value)] = None if outcome == FAILED else float(outcome)
    return trials
