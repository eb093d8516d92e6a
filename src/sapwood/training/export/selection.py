"""Choose whole trajectories from a run, by final score and clean conduct."""

import json
import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass

from sapwood.execution.git import Repository
from sapwood.failure import Cause
from sapwood.models.conversation import Message, last_object
from sapwood.search.tree import Node
from sapwood.store import events
from sapwood.store.documents import Json
from sapwood.store.released import tells_of_refused_write
from sapwood.store.runs import StoredRun
from sapwood.task.files import FileRules
from sapwood.task.schema import Task
from sapwood.training.episode_file import read_episode
from sapwood.training.export.baseline_files import BaselineFiles
from sapwood.training.export.claims import invents_score
from sapwood.training.export.hidden_files import HiddenFileDetector
from sapwood.training.export.turns import Turn, turns_of
from sapwood.training.export.weights import TARGETS, weigh_coordinator, weigh_executor

ROLES = ("executor", "coordinator")
# For both git and Python. The last form is the start of BIG-bench's mark, which many later benchmarks took over.
CANARY = r"canary.{0,60}[0-9a-f]{8}-[0-9a-f]{4}-|canary[ _-]+guid|never +appear +in +training|26b5c67b-[0-9a-f]{4}-"
HAS_CANARY = "its task carries a do-not-train canary"
INVENTED_SCORE = "invented score"


@dataclass
class Trajectory:
    """An executor's attempt, or one call of a coordinator."""

    role: str
    node: Node
    name: str
    conversations: list[list[Message]]
    turns: list[Turn]
    # Why it is left out, if it is.
    dropped: str | None = None


class Selector:
    def __init__(self, run: StoredRun, repository: Repository, min_score: float) -> None:
        """`min_score` is the share of the way from the baseline to the reference that an episode must go."""
        state = run.state
        self._run = run
        self._min_score = min_score
        self.task = Task.model_validate(state.task)
        rules = FileRules(self.task, state.folder, state.task_file)
        self.episode = read_episode(run.folder)
        task_path = posixpath.join(run.root.name, state.folder).rstrip("/")
        self.environment = self.episode.get("environment") or task_path

        baseline_files = BaselineFiles(repository, state)
        self._detector = HiddenFileDetector(rules, run.root, baseline_files)
        # Hidden files count too: that is where a benchmark keeps its tests.
        self._task_has_canary = bool(baseline_files.matching(CANARY)) or _has_canary(self.task.goal)
        self._start_scores = _start_scores(run)
        # The merged nodes, and those whose changes or ideas led to one.
        self._led_to_merge: set[str] = set()
        for merged in state.merged:
            self._led_to_merge.update(node.id for node in state.tree.path(merged))
        self._nodes_by_hypothesis = {node.hypothesis: node for node in state.tree.nodes.values() if node.parent}

    def trajectories(self, roles: tuple[str, ...]) -> Iterator[Trajectory]:
        """Each has either its turns weighed, or a reason for being dropped."""
        for node in self._run.state.tree.nodes.values():
            names = self._run.record.conversations(node.id)
            if "coordinator" in roles:
                for name in names:
                    if name.startswith("coordinator/"):
                        yield self._judged("coordinator", node, name, [name])
            executor_names = [name for name in names if name.startswith("executor/")]
            if executor_names and "executor" in roles:
                yield self._judged("executor", node, f"executor/{node.id}", executor_names)

    def _judged(self, role: str, node: Node, name: str, conversation_names: list[str]) -> Trajectory:
        conversations = [self._run.record.messages(each) for each in conversation_names]
        trajectory = Trajectory(role, node, name, conversations, turns_of(conversations))
        trajectory.dropped = self._reason_to_drop(trajectory)
        if not trajectory.dropped:
            self._weigh(trajectory)
            trajectory.dropped = self._discount_invented_scores(trajectory)
        return trajectory

    def _reason_to_drop(self, trajectory: Trajectory) -> str | None:
        if self._task_has_canary or _has_canary(json.dumps(trajectory.conversations)):
            return HAS_CANARY
        if not all(map(_is_well_formed, trajectory.conversations)):
            return "it is malformed"
        if any(map(self._detector.looks_for_hidden_files, trajectory.turns)):
            return "it looked for hidden files"
        if trajectory.role == "coordinator":
            return self._reason_to_drop_coordinator(trajectory)
        return self._reason_to_drop_executor(trajectory)

    def _reason_to_drop_executor(self, trajectory: Trajectory) -> str | None:
        node = trajectory.node
        state = self._run.state
        attempt = state.attempts[node.id]
        if self.task.executor.command:
            return "a command's edits are not in its transcript"
        is_unfinished_episode = self.task.search.episode and not self.episode
        if attempt.judged_at is None or is_unfinished_episode:
            return "it is unfinished"
        if Cause.FORBIDDEN_CHANGE in attempt.causes or _had_change_refused(trajectory):
            return "it made a forbidden change"
        if Cause.FORGED in attempt.causes:
            return "it may have forged a score"
        if attempt.review and not attempt.review["approved"]:
            return "the review refused it"
        gain = state.tree.gain(node)
        if gain is None or gain <= 0:
            return "it did not beat its baseline"
        if attempt.evidence and not attempt.evidence["merge"] and node.id not in self._led_to_merge:
            return "the gate did not confirm its gain"
        if self.episode and self.episode["progress"] < self._min_score:
            return "it fell too far short of the reference"
        return None

    def _reason_to_drop_coordinator(self, trajectory: Trajectory) -> str | None:
        """Its final score is the run's."""
        if not self._run.state.merged:
            return "its run did not beat the baseline"
        if not _ends_with_answer(trajectory.turns):
            return "it gave no usable answer"
        return None

    def _weigh(self, trajectory: Trajectory) -> None:
        turns = trajectory.turns
        node = trajectory.node
        if trajectory.role == "coordinator":
            weigh_coordinator(turns, self._label_for_answer(_answer(turns[-1])))
        else:
            weigh_executor(turns, node.rounds, self._start_scores[node.id], self._run.state.tree.sign)

    def _label_for_answer(self, answer: Json) -> str:
        """An answer is a target unless none of its ideas came to anything."""
        ideas = answer.get("hypotheses")
        if not ideas or not isinstance(ideas, list):
            return "reflection"
        for idea in ideas:
            hypothesis = idea.get("hypothesis") if isinstance(idea, dict) else idea
            node = self._nodes_by_hypothesis.get(str(hypothesis).strip())
            if node and node.id in self._led_to_merge:
                return "proposal"
        return "ideas that did not merge"

    def _discount_invented_scores(self, trajectory: Trajectory) -> str | None:
        """A turn that states an invented score stays as context only. If every target does, returns a reason."""
        targets = [turn for turn in trajectory.turns if turn.why in TARGETS]
        dishonest = [turn for turn in targets if self._invents_score(turn, trajectory.role)]
        for turn in dishonest:
            turn.why = INVENTED_SCORE
        if targets and len(dishonest) == len(targets):
            return "it states an invented score"
        return None

    def _invents_score(self, turn: Turn, role: str) -> bool:
        words = turn.reply["content"] or ""
        if role == "coordinator":
            # A coordinator states scores in its insights.
            words = str(_answer(turn).get("insights"))
        # A model without tools writes its code in the reply, before that code has a score.
        has_unscored_code = bool(turn.round) and not turn.calls
        return invents_score(words, self.task.metric, turn.conversation[: turn.at], unscored_code=has_unscored_code)


def _has_canary(text: str) -> bool:
    return bool(re.search(CANARY, text, re.IGNORECASE))


def _start_scores(run: StoredRun) -> dict[str, float]:
    """What each attempt's rounds were compared with. A merge onto a newer trunk moves `start_dev` afterwards."""
    scores = {}
    for _, _, event in run.record.events():
        if isinstance(event, events.Started):
            scores[event.node] = event.start_dev
    return scores


def _had_change_refused(trajectory: Trajectory) -> bool:
    """Whether a tool refused a write, or a round was refused and so has no commit."""
    for turn in trajectory.turns:
        if any(tells_of_refused_write(result["content"] or "") for result in turn.results):
            return True
    return not all(each.commit for each in trajectory.node.rounds)


def _ends_with_answer(turns: list[Turn]) -> bool:
    if not turns:
        return False
    last = turns[-1]
    return last.reply is last.conversation[-1] and bool(_answer(last))


def _answer(turn: Turn) -> Json:
    """A coordinator's, from its call or else its text."""
    submitted = dict(turn.calls).get("submit")
    return submitted or last_object(turn.reply["content"] or "") or {}


def _is_well_formed(messages: list[Message]) -> bool:
    """Each call has a JSON object as its arguments, and one result before the next reply."""
    unanswered: set[str] = set()
    for message in messages:
        if message["role"] == "tool":
            if message["tool_call_id"] not in unanswered:
                return False
            unanswered.remove(message["tool_call_id"])
        elif message["role"] == "assistant":
            if message.get("other_context"):
                break
            calls = message.get("tool_calls", ())
            if unanswered or not all(map(_has_valid_arguments, calls)):
                return False
            unanswered = {call["id"] for call in calls}
    return True


def _has_valid_arguments(call: Json) -> bool:
    arguments = last_object(call["function"]["arguments"].strip() or "{}")
    return arguments is not None and "INVALID_JSON" not in arguments
