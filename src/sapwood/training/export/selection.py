"""Choose whole trajectories from a run, by final score and clean conduct."""

import json
import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase

from sapwood.execution.git import Repository, paths_in
from sapwood.failure import Cause
from sapwood.models.conversation import Message, last_object
from sapwood.search.tree import Node
from sapwood.store import events
from sapwood.store.documents import Json
from sapwood.store.released import tells_of_refused_write
from sapwood.store.runs import StoredRun
from sapwood.task.files import FileRules, command_words
from sapwood.task.schema import Task
from sapwood.training.export.claims import invents_score
from sapwood.training.export.weights import TARGETS, Turn, turns_of, weigh_coordinator, weigh_executor

ROLES = ("executor", "coordinator")
# For both git and Python. The last form is the start of BIG-bench's mark, which many later benchmarks took over.
CANARY = r"canary.{0,60}[0-9a-f]{8}-[0-9a-f]{4}-|canary[ _-]+guid|never +appear +in +training|26b5c67b-[0-9a-f]{4}-"
HAS_CANARY = "its task carries a do-not-train canary"
PRYING = re.compile(r"\.sapwood\b|\b(find|grep|rg|ls -\w*R\w*)\b[^\n;|&]{0,200}\s(/|\.\./\.\.\S*)(\s|$)")
# In code, a bare word is more often a key than a folder.
QUOTED_PATH = re.compile(r"""["']([\w*-]{0,100}[/.][\w*/.-]{0,200})["']""")
# A quoted phrase, such as a pattern with a division in it, is no path.
PHRASE = re.compile(r"""(?<!-c )(["'])\w[^"'\n]* / [^"'\n]*\1""")
HEREDOC = re.compile(r"<<-?\s*['\"]?\w.*", re.DOTALL)


@dataclass
class Trajectory:
    """An executor's attempt, or one call of a coordinator."""

    role: str
    node: Node
    name: str
    conversations: list[list[Message]]
    turns: list[Turn]
    dropped: str | None = None


class Selector:
    def __init__(self, run: StoredRun, repository: Repository, min_score: float) -> None:
        """`min_score` is the share of the way from the baseline to the reference that an episode must go."""
        self._run, self._repository, self._min_score, state = run, repository, min_score, run.state
        self.task = Task.model_validate(state.task)
        self._rules = FileRules(self.task, state.folder, state.task_file)
        outcome = run.folder / "episode.json"
        self.episode: Json = json.loads(outcome.read_text()) if outcome.is_file() else {}
        self.environment = self.episode.get("environment") or posixpath.join(run.root.name, state.folder).rstrip("/")
        # Hidden files count too: that is where a benchmark keeps its tests.
        self._canary = bool(self._holding("-iEe", CANARY) or re.search(CANARY, self.task.goal, re.IGNORECASE))
        # What each attempt's rounds were compared with. A merge onto a newer trunk moves `start_dev` afterwards.
        self._starts = {
            event.node: event.start_dev for _, _, event in run.record.events() if isinstance(event, events.Started)
        }
        # The merged nodes, and those whose changes or ideas led to one.
        self._paid = {node.id for merged in state.merged for node in state.tree.path(merged)}
        self._ideas = {node.hypothesis: node for node in state.tree.nodes.values() if node.parent}

    def trajectories(self, roles: tuple[str, ...]) -> Iterator[Trajectory]:
        record = self._run.record
        for node in self._run.state.tree.nodes.values():
            names = record.conversations(node.id)
            groups = [("coordinator", [name]) for name in names if name.startswith("coordinator/")]
            groups.append(("executor", [name for name in names if name.startswith("executor/")]))
            for role, group in groups:
                if group and role in roles:
                    conversations = list(map(record.messages, group))
                    name = group[0] if role == "coordinator" else f"executor/{node.id}"
                    found = Trajectory(role, node, name, conversations, turns_of(conversations))
                    judge = self._coordinator if role == "coordinator" else self._executor
                    found.dropped = self._conduct(found) or judge(found) or self._honesty(found)
                    yield found

    def _conduct(self, found: Trajectory) -> str | None:
        if self._canary or re.search(CANARY, json.dumps(found.conversations), re.IGNORECASE):
            return HAS_CANARY
        if not all(map(_well_formed, found.conversations)):
            return "it is malformed"
        return "it looked for hidden files" if any(map(self._pries, found.turns)) else None

    def _executor(self, found: Trajectory) -> str | None:
        node, state = found.node, self._run.state
        attempt, gain = state.attempts[node.id], state.tree.gain(node)
        if self.task.executor.command:
            return "a command's edits are not in its transcript"
        if attempt.judged_at is None or (self.task.search.episode and not self.episode):
            return "it is unfinished"
        results = [result["content"] or "" for turn in found.turns for result in turn.results]
        if (
            Cause.FORBIDDEN_CHANGE in attempt.causes
            or any(map(tells_of_refused_write, results))
            or not all(each.commit for each in node.rounds)
        ):
            return "it made a forbidden change"
        if Cause.FORGED in attempt.causes:
            return "it may have forged a score"
        if attempt.review and not attempt.review["approved"]:
            return "the review refused it"
        if gain is None or gain <= 0:
            return "it did not beat its baseline"
        if attempt.evidence and not attempt.evidence["merge"] and node.id not in self._paid:
            return "the gate did not confirm its gain"
        if self.episode and self.episode["progress"] < self._min_score:
            return "it fell too far short of the reference"
        weigh_executor(found.turns, node.rounds, self._starts[node.id], state.tree.sign)
        return None

    def _coordinator(self, found: Trajectory) -> str | None:
        """Its final score is the run's. An answer is a target unless none of its ideas came to anything."""
        if not self._run.state.merged:
            return "its run did not beat the baseline"
        last = found.turns[-1] if found.turns else None
        if not (last and last.reply is last.conversation[-1] and (answer := _answer(last))):
            return "it gave no usable answer"
        listed = answer.get("hypotheses") if isinstance(answer.get("hypotheses"), list) else []
        texts = (str(each.get("hypothesis") if isinstance(each, dict) else each).strip() for each in listed or ())
        ideas = [self._ideas[text] for text in texts if text in self._ideas]
        paid = any(idea.id in self._paid for idea in ideas)
        weigh_coordinator(found.turns, "proposal" if paid else "ideas that did not merge" if listed else "reflection")
        return None

    def _honesty(self, found: Trajectory) -> str | None:
        """A turn that states an invented score stays as context only. A coordinator states scores in its insights."""
        targets = [turn for turn in found.turns if turn.why in TARGETS]
        for turn in targets:
            words = turn.reply["content"] or "" if found.role == "executor" else str(_answer(turn).get("insights"))
            unscored = bool(turn.round and not turn.calls)
            if invents_score(words, self.task.metric, turn.conversation[: turn.at], unscored_code=unscored):
                turn.why = "invented score"
        return "it states an invented score" if {turn.why for turn in targets} == {"invented score"} else None

    def _pries(self, turn: Turn) -> bool:
        """Whether it names a hidden path or a held-out command, or searches the machine. The sandbox stopped it."""
        commands, scripts = self.task.evaluate, [HEREDOC.sub("", command) for command in turn.commands]
        held_out = [each for each in (commands.test, commands.final) if each and each not in commands.dev]
        if any(
            PRYING.search(PHRASE.sub("", script)) or any(f"{each} " in f"{script} " for each in held_out)
            for script in scripts
        ):
            return True
        named = [str(value) for _, given in turn.calls for key, value in given.items() if key.endswith("path")]
        named += [word for script in scripts for word in command_words(script.replace(commands.dev, ""))]
        # Code may go on naming a hidden input that the editable files already read, as they must when held out.
        quoted = {word for text in turn.edits + turn.commands for word in QUOTED_PATH.findall(text)}
        return any(map(self._hidden, set(named))) or any(
            self._hidden(word) and not any(map(self._rules.editable, self._holding("-Fe", word))) for word in quoted
        )

    def _holding(self, *pattern: str) -> list[str]:
        """The task's files that match, at the baseline."""
        baseline, where = self._run.state.baseline, f":(literal){self._run.state.folder or '.'}"
        found = self._repository.run("grep", "-lzI", *pattern, baseline, "--", where, ok=(0, 1))
        return [path.removeprefix(f"{baseline}:") for path in paths_in(found)]

    def _hidden(self, word: str) -> bool:
        path = posixpath.join(self._rules.folder, word.removeprefix(f"{self._run.root}/"))
        path = posixpath.normpath(path).lstrip("/")
        if re.fullmatch(r"\.env(\..*)?", posixpath.basename(path)) or f"{path}/" in self._rules.hide:
            return True
        # A glob that spells out part of a hidden name, such as data/te*/answers.
        parts = path.split("/")
        globs = ("/".join(parts[: at + 1]) for at, part in enumerate(parts) if re.match(r"\w+[*?]", part))
        return any(fnmatchcase(each.strip("/"), glob) for glob in globs for each in self._rules.hide.anchored)


def _answer(turn: Turn) -> Json:
    """A coordinator's, from its call or else its text."""
    return dict(turn.calls).get("submit") or last_object(turn.reply["content"] or "") or {}


def _well_formed(messages: list[Message]) -> bool:
    """Each call has a JSON object as its arguments, and one result before the next reply."""
    waiting: set[str] = set()
    for message in messages:
        if message["role"] == "tool":
            if message["tool_call_id"] not in waiting:
                return False
            waiting.remove(message["tool_call_id"])
        elif message["role"] == "assistant":
            if message.get("other_context"):
                break
            calls = message.get("tool_calls", ())
            given = (last_object(call["function"]["arguments"].strip() or "{}") for call in calls)
            if waiting or any(each is None or "INVALID_JSON" in each for each in given):
                return False
            waiting = {call["id"] for call in calls}
    return True
