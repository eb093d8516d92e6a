"""What a reader must know to weigh a run's result."""

from dataclasses import dataclass

from sapwood.failure import Failure
from sapwood.store.runs import StoredRun
from sapwood.store.state import RunState
from sapwood.text import count, list_some

MAX_DOUBTS = 3
FILES_NAMED = 4


@dataclass(frozen=True)
class Note:
    # Our own words, which a report may carry to anyone.
    text: str
    # Whether it bears on trusting the result at all, so that every view makes it stand out.
    is_warning: bool = False
    # What a failing command said, which may quote held-out data.
    failure: Failure | None = None

    @property
    def in_full(self) -> str:
        return f"{self.text} {self.failure.text}" if self.failure else self.text

    @property
    def screened(self) -> str:
        """As an agent that steers the run may read it."""
        return f"{self.text} {self.failure.screened}" if self.failure else self.text


def objection(state: RunState) -> str | None:
    """Why the run's result should not be applied. It quotes no score, since steering agents read it too."""
    if not (state.result and state.merged):
        return None
    split = state.result.split
    if state.result.gain is None:
        return f"DO NOT APPLY: the result failed on the {split} split when measured afresh, and the baseline did not."
    if state.result.gain["verdict"] == "worse":
        return f"DO NOT APPLY: the result was worse than the baseline on the {split} split when measured afresh."
    return None


def reported_split(state: RunState) -> str:
    """The split on which the gain was measured, or will be."""
    if state.result:
        return state.result.split
    commands = state.task["evaluate"]
    if commands["final"]:
        return "final"
    return "test" if commands["test"] else "dev"


def held_out_trials(state: RunState) -> int:
    tried = [attempt.evidence for attempt in state.attempts.values() if attempt.evidence]
    return sum(evidence["split"] == "test" for evidence in tried)


def notes_on(run: StoredRun) -> list[Note]:
    state = run.state
    notes = []
    if against := objection(state):
        notes.append(Note(against, is_warning=True))
    if not state.sealed:
        unsealed = "NOT SEALED: this run had no sandbox, so agents could read hidden files and secrets."
        notes.append(Note(unsealed, is_warning=True))
    if state.result and state.result.warning:
        notes.append(Note(state.result.warning, failure=state.result.failure))
    notes += _on_doubts(state)
    notes += _on_luck(state)
    notes += _on_failures(state)
    notes += _on_dropped_steps(state)
    notes += _on_changed_files(state)
    notes += _on_splits(run)
    if state.merged and not any(state.attempts[node.id].review for node in state.merged):
        notes.append(Note("No model reviewed the merged changes. Read the diff before you use it."))
    return notes


def _on_doubts(state: RunState) -> list[Note]:
    notes = []
    doubted = [node for node in state.merged if state.attempts[node.id].doubt]
    for node in doubted[-MAX_DOUBTS:]:
        text = f"Read the diff of {node.id}, since code could NOT confirm its gain. {state.attempts[node.id].doubt}"
        notes.append(Note(text, is_warning=True))
    refused = [node for node, attempt in state.attempts.items() if attempt.saving_refused]
    if refused:
        text = (
            "Refused as suspicious, since the time saved did not show in the process's own time: "
            f"{list_some(refused)}. If your evaluator repeats for a fixed time, or leaves compiling off its clock, "
            "set gate.process_time = false."
        )
        notes.append(Note(text))
    return notes


def _on_luck(state: RunState) -> list[Note]:
    """An exact figure has no interval. The run's one sign of luck is a gain on dev that test does not share."""
    result = state.result
    if not (result and result.gain and result.gain["verdict"] == "exact"):
        return []
    gains = _test_gains_of_dev_winners(state)
    if not gains:
        return []
    missed = sum(gain <= 0 for gain in gains)
    tried = f"Of {count(len(gains), 'change')} that gained on dev and went on to test"
    if not missed:
        return [Note(f"{tried}, none failed to gain there. A seed that both splits share could still be lucky.")]
    text = (
        f"MAY BE LUCK: the evaluator never varies, so a lucky change looks like a true gain. {tried}, {missed:,} did "
        "not gain there. Have the evaluator use SAPWOOD_SEED, or report items; `sapwood doctor` shows how."
    )
    return [Note(text, is_warning=True)]


def _test_gains_of_dev_winners(state: RunState) -> list[float]:
    """A candidate that failed on test has no gain there, and says nothing of luck."""
    gains = []
    for node_id, attempt in state.attempts.items():
        evidence = attempt.evidence
        if not (evidence and evidence["split"] == "test" and "gain" in evidence):
            continue
        if (state.tree.gain(state.tree[node_id]) or 0) > 0:
            gains.append(evidence["gain"]["value"])
    return gains


def _on_failures(state: RunState) -> list[Note]:
    notes = []
    failures = state.chance_failures
    if failures.total():
        notes.append(Note(f"Failed by chance, and tried again: {count(failures.total(), 'evaluation')}."))
    flaky = [node.id for node in state.merged if state.attempts[node.id].candidate_tree in failures]
    if flaky:
        text = (
            f"Merged, though it failed by chance at least once: {list_some(flaky)}. "
            "The run could not show that it fails more often than other code."
        )
        notes.append(Note(text))
    unreliable = [node for node, attempt in state.attempts.items() if attempt.is_unreliable]
    if unreliable:
        notes.append(Note(f"Refused for failing more often than other code: {list_some(unreliable)}."))
    return notes


def _on_dropped_steps(state: RunState) -> list[Note]:
    # A retry may have merged one again.
    dropped = [node for node in dict.fromkeys(state.dropped) if state.tree[node].status != "merged"]
    if not dropped:
        return []
    return [Note(f"Merged and then taken out, since the result scores as well without: {list_some(dropped)}.")]


def _on_changed_files(state: RunState) -> list[Note]:
    notes = []
    if state.result and state.result.changed_since:
        changed = list_some(state.result.changed_since, FILES_NAMED)
        text = (
            f"Ignored files changed in your checkout meanwhile ({changed}). The run held them as they were "
            "at its start. `sapwood resume` measures the result on the new ones."
        )
        notes.append(Note(text))
    if state.changed_data and not state.scores_outdated:
        changed = list_some(state.changed_data, FILES_NAMED)
        text = (
            f"Ignored files changed during the run ({changed}), so the baseline and the trunk "
            "were measured afresh. Attempts that had ended keep their earlier scores."
        )
        notes.append(Note(text))
    return notes


def _on_splits(run: StoredRun) -> list[Note]:
    state = run.state
    split = reported_split(state)
    has_test = bool(state.task["evaluate"]["test"])
    notes = []
    if split == "dev":
        text = "The result is not held out: with no evaluate.test, the gate repeated dev on fresh seeds."
        notes.append(Note(text, is_warning=True))
    elif not has_test:
        text = "With no evaluate.test, merges were decided on dev, which is not held out. The final split is."
        notes.append(Note(text, is_warning=True))
    if has_test:
        candidates = count(held_out_trials(state), "candidate")
        evaluations = count(run.record.evaluations("test"), "evaluation")
        notes.append(Note(f"The held-out test split was consulted for {candidates}, in {evaluations}."))
    if state.merged and split == "test":
        text = (
            "That split also chose the winner, so the gain may be somewhat high. "
            "Set evaluate.final for a figure from untouched data."
        )
        notes.append(Note(text))
    if state.merged and split == "final":
        notes.append(Note("The final split had no part in choosing the winner."))
    return notes
