"""Which of a trajectory's turns bear loss, and why. Failures are context; recoveries are targets."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from sapwood.search.tree import Round
from sapwood.training.export.marks import is_refusal
from sapwood.training.export.shell import is_polling
from sapwood.training.export.turns import Turn

# A turn's reason is a label, which the export writes beside its weight. These give weight 1, and any other gives 0.
TARGETS = {"improvement", "repair", "recovery", "diagnosis", "investigation", "report", "proposal", "reflection"}
NEAR_DUPLICATE = "near-duplicate round"
EARLIER = "weighed in an earlier part"

# Near duplicates share this much of their words, and score within this share of the whole gain.
SHARED_WORDS = 0.8
SAME_SCORE = 0.01
# Shorter results, such as "(no output)", repeat by chance.
DISTINCTIVE_CHARACTERS = 40


@dataclass(frozen=True)
class _RoundResult:
    commit: str | None
    # Over the attempt's start, and positive when better. None if the round failed.
    gain: float | None
    edited_words: set[str]


def weigh_executor(turns: list[Turn], rounds: Sequence[Round], start: float, sign: float) -> None:
    """Set each turn's `why`. `start` is the dev score before the first round, and `sign` is -1 to minimize.

    A turn that edits or submits gets the verdict on its round. One that looks around counts if it finds something new.
    """
    round_indexes = _round_indexes(turns)
    results = _round_results(turns, round_indexes, rounds, start, sign)
    verdicts = [*_round_verdicts(results), "never scored"]
    last_submitted = 0
    for turn, index, idle_reason in zip(turns, round_indexes, _idle_reasons(turns), strict=True):
        verdict = verdicts[index]
        follows_setback = index > 0 and verdicts[index - 1] not in TARGETS
        submits = turn.round > last_submitted
        last_submitted = max(last_submitted, turn.round)
        if idle_reason:
            turn.why = idle_reason
        elif _is_report(turn, turns):
            turn.why = "report"
        elif not turn.calls and not submits:
            turn.why = "no action"
        elif submits or turn.edits or verdict == NEAR_DUPLICATE:
            turn.why = verdict
        elif follows_setback:
            turn.why = "diagnosis"
        else:
            turn.why = "investigation"


def weigh_coordinator(turns: list[Turn], answer: str) -> None:
    """`answer` is the reason for the last turn, which is the only one that the harness can have accepted."""
    for turn, idle_reason in zip(turns, _idle_reasons(turns), strict=True):
        if idle_reason:
            turn.why = idle_reason
        elif turn is turns[-1]:
            turn.why = answer
        elif turn.calls:
            turn.why = "investigation"
        else:
            turn.why = "no action"


def _is_report(turn: Turn, turns: list[Turn]) -> bool:
    """The closing words of a model that works with tools."""
    if turn is not turns[-1] or turn.calls or turn.results:
        return False
    return any(other.calls for other in turns)


def _round_indexes(turns: list[Turn]) -> list[int]:
    """For each turn, the round that it worked towards, counted from 0.

    Edits after the last result belong to the round that the harness scored when the executor stopped.
    """
    indexes = []
    rounds_done = 0
    for turn in turns:
        if turn.round > rounds_done:
            rounds_done = turn.round
            indexes.append(rounds_done - 1)
        else:
            indexes.append(rounds_done)
    return indexes


def _round_results(
    turns: list[Turn], round_indexes: list[int], rounds: Sequence[Round], start: float, sign: float
) -> list[_RoundResult]:
    results = []
    for each in rounds:
        gain = None if each.dev is None else sign * (each.dev - start)
        results.append(_RoundResult(each.commit, gain, set()))
    for turn, index in zip(turns, round_indexes, strict=True):
        if index < len(results):
            results[index].edited_words.update(re.findall(r"\w+", " ".join(turn.edits)))
    return results


def _round_verdicts(results: list[_RoundResult]) -> Iterator[str]:
    gains = [result.gain for result in results if result.gain is not None]
    tolerance = SAME_SCORE * max([0.0, *gains])
    best_gain = 0.0
    previous_gain: float | None = 0.0
    for index, result in enumerate(results):
        if result.gain is None:
            yield "failed round"
        elif any(_repeats(result, earlier, tolerance) for earlier in results[:index]):
            yield NEAR_DUPLICATE
        elif previous_gain is None:
            yield "repair"
        elif result.gain > best_gain:
            yield "improvement"
        elif result.gain > previous_gain:
            yield "recovery"
        else:
            yield "no gain"
        best_gain = max(best_gain, result.gain or 0.0)
        previous_gain = result.gain


def _repeats(result: _RoundResult, earlier: _RoundResult, tolerance: float) -> bool:
    """Whether a round has the same code as an earlier one, or much the same edits and score."""
    if result.commit == earlier.commit:
        return True
    if result.gain is None or earlier.gain is None:
        return False
    shared = len(result.edited_words & earlier.edited_words)
    fewer = min(len(result.edited_words), len(earlier.edited_words))
    return abs(result.gain - earlier.gain) <= tolerance and shared >= SHARED_WORDS * fewer


def _idle_reasons(turns: list[Turn]) -> Iterator[str | None]:
    """For each turn, why it bears no loss whatever it led to, or None."""
    outputs_in_context: set[str] = set()
    calls_since_change: set[str] = set()
    for turn in turns:
        if turn.fresh:
            outputs_in_context.clear()
        if turn.fresh or turn.edits or turn.round:
            calls_since_change.clear()
        calls = repr(turn.calls)
        outputs = {_output_key(output, calls) for output in turn.tool_outputs}
        yield _idle_reason(turn, repeats_calls=calls in calls_since_change, saw_outputs=outputs <= outputs_in_context)
        outputs_in_context.update(outputs)
        calls_since_change.add(calls)


def _output_key(output: str, calls: str) -> str:
    """A short output counts as seen before only if the same calls gave it."""
    if len(output) >= DISTINCTIVE_CHARACTERS:
        return output
    return calls + output


def _idle_reason(turn: Turn, *, repeats_calls: bool, saw_outputs: bool) -> str | None:
    if turn.reply.get("other_context"):
        return "context not recorded"
    if turn.reply.get("cut_off"):
        return "cut off"
    outputs = turn.tool_outputs
    if any(is_refusal(result) for result in turn.results) and not turn.round:
        return "refused call"
    if turn.edits or turn.round or not outputs:
        return None
    only_runs_commands = len(turn.commands) >= len(turn.calls)
    if only_runs_commands and is_polling(turn.commands, repeated=repeats_calls):
        return "poll"
    if saw_outputs:
        return "nothing new"
    return None
