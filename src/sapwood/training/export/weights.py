"""Which of a trajectory's turns bear loss, and why. Failures are context; recoveries are targets."""

import re
from collections.abc import Iterator, Sequence

from sapwood.search.tree import Round
from sapwood.training.export.turns import Turn, turns_of

__all__ = ["EARLIER", "TARGETS", "Turn", "turns_of", "weigh_coordinator", "weigh_executor"]

# Every other reason gives weight 0.
TARGETS = {"improvement", "repair", "recovery", "diagnosis", "investigation", "report", "proposal", "reflection"}
NEAR_DUPLICATE, EARLIER = "near-duplicate round", "weighed in an earlier part"
# Near duplicates share this much of their words, and score within this share of the whole gain.
ALIKE, SAME_SCORE = 0.8, 0.01
# Shorter results, such as "(no output)", repeat by chance.
TELLING_CHARACTERS = 40
REFUSED = re.compile(r"No rounds are left\.|No more look-ups\.|Error: (?!.*\[exited with code \d+\]$)", re.DOTALL)
WAITS = re.compile(r"(sleep|wait|watch|jobs|ps|pgrep|top|nvidia-smi|squeue|date|kill -0|tail -[fF])(\s|$)")
GLANCES = re.compile(r"(cat|tail|head|grep|ls|wc|echo|cd|test|true|while|until|done|\[)(\s|$)")


def weigh_executor(turns: list[Turn], rounds: Sequence[Round], start: float, sign: float) -> None:
    """A turn that edits or submits shares the fate of its round. One that looks around counts if it finds news."""
    # Edits after the last result belong to the round that the harness scored when the executor stopped.
    numbers, done, texts = [], 0, [""] * len(rounds)
    for turn in turns:
        numbers.append(turn.round - 1 if turn.round > done else done)
        done = max(done, turn.round)
        if numbers[-1] < len(rounds):
            texts[numbers[-1]] += " ".join([*turn.edits, ""])
    verdicts = [*_verdicts(rounds, texts, start, sign), "never scored"]
    submitted = 0
    for turn, number, idle in zip(turns, numbers, _idle(turns), strict=True):
        verdict, submits = verdicts[number], turn.round > submitted
        submitted = max(submitted, turn.round)
        if turn is turns[-1] and not (turn.calls or turn.results) and any(each.calls for each in turns):
            turn.why = idle or "report"
        elif not (turn.calls or submits):
            turn.why = idle or "no action"
        elif idle or submits or turn.edits or verdict == NEAR_DUPLICATE:
            turn.why = idle or verdict
        else:
            turn.why = "diagnosis" if number and verdicts[number - 1] not in TARGETS else "investigation"


def weigh_coordinator(turns: list[Turn], answer: str) -> None:
    """`answer` is the reason for the last turn, which is the only one that the harness can have accepted."""
    for turn, idle in zip(turns, _idle(turns), strict=True):
        turn.why = idle or (answer if turn is turns[-1] else "investigation" if turn.calls else "no action")


def _verdicts(rounds: Sequence[Round], texts: list[str], start: float, sign: float) -> Iterator[str]:
    gains = [None if each.dev is None else sign * (each.dev - start) for each in rounds]
    close = SAME_SCORE * max([0.0, *filter(None, gains)])
    words = [set(re.findall(r"\w+", text)) for text in texts]

    def repeats(at: int, before: int, gain: float) -> bool:
        other, fewer = gains[before], min(len(words[at]), len(words[before]))
        alike = other is not None and abs(gain - other) <= close and len(words[at] & words[before]) >= ALIKE * fewer
        return alike or rounds[before].commit == rounds[at].commit

    best = 0.0
    for at, gain in enumerate(gains):
        last = gains[at - 1] if at else 0.0
        if gain is None:
            yield "failed round"
        elif any(repeats(at, before, gain) for before in range(at)):
            yield NEAR_DUPLICATE
        elif last is None:
            yield "repair"
        elif gain > best:
            yield "improvement"
        else:
            yield "recovery" if gain > last else "no gain"
        best = max(best, gain or 0.0)


def _idle(turns: list[Turn]) -> Iterator[str | None]:
    """For each turn, why it bears no loss whatever it led to."""
    seen: set[str] = set()
    asked: set[str] = set()
    for turn in turns:
        if turn.fresh:
            seen.clear()
        if turn.fresh or turn.edits or turn.round:
            asked.clear()
        call = repr(turn.calls)
        results = [result["content"] or "" for result in turn.results if result["role"] == "tool"]
        told = [text if len(text) >= TELLING_CHARACTERS else call + text for text in results]
        if turn.reply.get("other_context"):
            yield "context not recorded"
        elif turn.reply.get("cut_off"):
            yield "cut off"
        elif any(map(REFUSED.match, results)) and not turn.round:
            yield "refused call"
        elif turn.edits or turn.round or not results:
            yield None
        elif len(turn.commands) >= len(turn.calls) and _polls(turn.commands, again=call in asked):
            yield "poll"
        else:
            yield "nothing new" if seen.issuperset(told) else None
        seen.update(told)
        asked.add(call)


def _polls(commands: list[str], *, again: bool) -> bool:
    """Waiting, with at most a glance at a log; or the same glance again, with nothing changed since."""
    parts = [part.strip().removeprefix("do ") for command in commands for part in re.split(r"[;|\n]|&&", command)]
    idle = all(WAITS.match(part) or GLANCES.match(part) for part in parts if part)
    return idle and (again or any(map(WAITS.match, parts)))
