"""Test one node's claim by a line search over its rounds."""

import logging
import math
import random
from dataclasses import dataclass

from sapwood.agents.interfaces import AttemptWorkspace, Report
from sapwood.agents.tune.claims import Claim, Trials
from sapwood.agents.tune.constants import Constant, Constants, Rank, constants_in, spell
from sapwood.agents.tune.hypotheses import claims_of
from sapwood.agents.tune.steps import BOTH_SIDES, WORST, next_value
from sapwood.agents.tune.stored import has_plan, write_trials
from sapwood.search.tree import Node

logger = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class TuneExecutor:
    seed: int

    async def attempt(self, workspace: AttemptWorkspace) -> Report:
        node = workspace.node
        summary = []
        insight = []
        last_round: Constants = {}
        if node.rounds:
            last_round = constants_in(workspace)
            await workspace.restore_best()
            summary.append("Resumed from the best of the earlier rounds.")

        constants = constants_in(workspace)
        claims = claims_of(node, constants)
        if not claims:
            substitute = self._random_claim(node, constants)
            if substitute is None:
                return Report(failure="the editable files have no such numeric constant to tune")
            claims = [substitute]
            insight.append("The hypothesis names no constant, so it was not itself tested.")

        for index, claim in enumerate(claims):
            if workspace.rounds_left <= 0:
                break
            # An earlier claim's change may have moved it in its file.
            constant = constants_in(workspace)[claim.constant.label]
            trials = {constant.value: _best_dev(workspace)}
            if index == 0 and constant.label in last_round:
                trials.setdefault(last_round[constant.label].value, node.rounds[-1].dev)
            rounds = _share_of_rounds(workspace.rounds_left, claims_left=len(claims) - index)
            await _search(workspace, claim, constant, trials, rounds)
            await workspace.restore_best()
            summary.append(write_trials(constant, trials))
            insight.append(_lesson(constant, trials, workspace.tree.sign))
        return Report("\n".join(summary), " ".join(insight))

    def _random_claim(self, node: Node, constants: Constants) -> Claim | None:
        """For a hypothesis that names no constant: a claim about one of the likeliest settings."""
        best_rank = min((constant.rank for constant in constants.values()), default=Rank.STRUCTURAL)
        if best_rank is Rank.STRUCTURAL or has_plan(node):
            return None
        choices = [constant for constant in constants.values() if constant.rank is best_rank]
        return Claim(random.Random(f"{self.seed}/{node.id}").choice(choices), BOTH_SIDES)


def _share_of_rounds(rounds_left: int, claims_left: int) -> float:
    # The last claim takes whatever rounds the policy goes on granting.
    if claims_left == 1:
        return math.inf
    return math.ceil(rounds_left / claims_left)


def _best_dev(workspace: AttemptWorkspace) -> float | None:
    node = workspace.node
    devs = [node.start_dev, *(each.dev for each in node.rounds)]
    measured = [dev for dev in devs if dev is not None]
    return max(measured, key=lambda dev: workspace.tree.sign * dev, default=None)


def _score(dev: float | None, sign: float) -> float:
    """Higher is better, whatever the metric's direction."""
    return WORST if dev is None else sign * dev


async def _search(workspace: AttemptWorkspace, claim: Claim, constant: Constant, trials: Trials, rounds: float) -> None:
    """Try values on the claim's side, and add their dev scores to `trials`."""
    text = workspace.read(constant.path)
    origin = constant.value if claim.near is None else claim.near
    while rounds > 0 and workspace.rounds_left > 0:
        value = _next_trial(claim, origin, trials, workspace.tree.sign)
        if value is None:
            return
        logger.debug("Node %s tries %s for %s", workspace.node.id, value, constant.label)
        workspace.write(constant.path, constant.rewrite(text, value))
        feedback = await workspace.evaluate()
        trials[value] = feedback.round.dev
        rounds -= 1


def _next_trial(claim: Claim, origin: float, trials: Trials, sign: float) -> float | None:
    # A refinement that does not start from its parent's code has to measure the parent's value first.
    if origin not in trials:
        return origin
    if claim.first is not None and claim.first not in trials:
        return claim.first
    scores = {value: _score(dev, sign) for value, dev in trials.items() if _is_in_range(value, claim, origin)}
    if claim.far is not None:
        scores[claim.far] = WORST
    return next_value(origin, scores, claim.sides)


def _is_in_range(value: float, claim: Claim, origin: float) -> bool:
    if claim.far is not None:
        low, high = sorted((origin, claim.far))
        if not low <= value <= high:
            return False
    return any(side * (value - origin) >= 0 for side in claim.sides)


def _lesson(constant: Constant, trials: Trials, sign: float) -> str:
    label = constant.label
    start = constant.value
    tried = [value for value in trials if value != start]
    if not tried:
        return f"No other value of {label} was left to try."
    listed = ", ".join(map(spell, tried))
    if all(trials[value] is None for value in tried):
        return f"Every value tried for {label} failed ({listed})."
    start_dev = trials[start]
    if all(trials[value] == start_dev for value in tried):
        return f"Changing {label} from {spell(start)} to {listed} had no effect on dev."
    best = max(trials, key=lambda value: _score(trials[value], sign))
    if best == start:
        return f"No value tried for {label} ({listed}) beat {spell(best)} on dev."
    change = f"to {trials[best]:.4g}"
    if start_dev is not None:
        change = f"from {start_dev:.4g} {change}"
    return f"Changing {label} from {spell(start)} to {spell(best)} took dev {change}."
