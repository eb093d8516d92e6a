"""Test one node's claim by a line search over its rounds."""

import math
import random
from dataclasses import dataclass

from sapwood.agents.interfaces import AttemptWorkspace, Report
from sapwood.agents.tune.claims import Claim, claims_of, describe_trials
from sapwood.agents.tune.constants import Constant, Rank, numbers, spell
from sapwood.agents.tune.steps import DOWN, UP, WORST, next_value


@dataclass(frozen=True, slots=True)
class TuneExecutor:
    seed: int

    async def attempt(self, bench: AttemptWorkspace) -> Report:
        node = bench.node
        resumed = bool(node.rounds)
        last_round = _constants(bench) if resumed else {}
        if resumed:
            await bench.restore_best()
        constants = _constants(bench)
        claims = claims_of(node, constants)
        summary = ["Resumed from the best of the earlier rounds."] if resumed else []
        insight = []
        if not claims:
            rank = min((constant.rank for constant in constants.values()), default=Rank.STRUCTURAL)
            if rank is Rank.STRUCTURAL or {"constant", "move"} <= node.plan.keys():
                return Report(failure="the editable files have no such numeric constant to tune")
            choices = [constant for constant in constants.values() if constant.rank is rank]
            claims = [Claim(random.Random(f"{self.seed}/{node.id}").choice(choices), (UP, DOWN))]
            insight.append("The hypothesis names no constant, so it was not itself tested.")

        for done, claim in enumerate(claims):
            if bench.rounds_left <= 0:
                break
            constant = _constants(bench)[claim.constant.label]
            devs = {constant.value: _best_dev(bench)}
            if not done and constant.label in last_round:
                devs.setdefault(last_round[constant.label].value, node.rounds[-1].dev)
            # The last claim takes whatever rounds the policy goes on granting.
            rounds = math.ceil(bench.rounds_left / (len(claims) - done)) if claims[done + 1 :] else math.inf
            await _search(bench, claim, constant, devs, rounds)
            await bench.restore_best()
            summary.append(describe_trials(constant, devs))
            insight.append(_finding(constant, devs, bench.tree.sign))
        return Report("\n".join(summary), " ".join(insight))


def _constants(bench: AttemptWorkspace) -> dict[str, Constant]:
    return {constant.label: constant for constant in numbers(bench)}


def _best_dev(bench: AttemptWorkspace) -> float | None:
    devs = [bench.node.start_dev, *(each.dev for each in bench.node.rounds)]
    return max((dev for dev in devs if dev is not None), key=lambda dev: bench.tree.sign * dev, default=None)


def _score(dev: float | None, sign: float) -> float:
    return WORST if dev is None else sign * dev


async def _search(
    bench: AttemptWorkspace, claim: Claim, constant: Constant, devs: dict[float, float | None], rounds: float
) -> None:
    """Try values on the claim's side, and add their dev scores to `devs`."""
    text = bench.read(constant.path)
    origin = constant.value if claim.near is None else claim.near
    # A refinement that does not start from its parent's code has to measure the parent's value first.
    wanted = [origin] if claim.first is None else [origin, claim.first]
    low, high = sorted((origin, claim.far)) if claim.far is not None else (-math.inf, math.inf)
    while rounds > 0 and bench.rounds_left > 0:
        value = next((each for each in wanted if each not in devs), None)
        if value is None:
            scores = {
                tried: _score(dev, bench.tree.sign)
                for tried, dev in devs.items()
                if low <= tried <= high and any(d * (tried - origin) >= 0 for d in claim.directions)
            }
            bound = {} if claim.far is None else {claim.far: WORST}
            value = next_value(origin, scores | bound, claim.directions)
        if value is None:
            return
        bench.write(constant.path, constant.rewrite(text, value))
        devs[value] = (await bench.evaluate()).round.dev
        rounds -= 1


def _finding(constant: Constant, devs: dict[float, float | None], sign: float) -> str:
    best = max(devs, key=lambda value: _score(devs[value], sign))
    before, after = devs[constant.value], devs[best]
    tried = [value for value in devs if value != constant.value]
    listed = ", ".join(map(spell, tried))
    if not tried:
        return f"No other value of {constant.label} was left to try."
    if all(devs[value] is None for value in tried):
        return f"Every value tried for {constant.label} failed ({listed})."
    if all(devs[value] == before for value in tried):
        return f"Changing {constant.label} from {spell(constant.value)} to {listed} had no effect on dev."
    if best == constant.value:
        return f"No value tried for {constant.label} ({listed}) beat {spell(best)} on dev."
    change = "" if before is None else f" from {before:.4g}"
    return f"Changing {constant.label} from {spell(constant.value)} to {spell(best)} took dev{change} to {after:.4g}."
