"""The executor for models that can't call tools: each round, the model writes a whole file again."""

import logging

from sapwood.agents.context import briefs
from sapwood.agents.interfaces import AttemptWorkspace, Feedback, Report
from sapwood.agents.llm.rewrite.reply import rewritten_files
from sapwood.agents.skills.skill_set import SMALL_ROOM
from sapwood.errors import OutageError
from sapwood.models.client import Client
from sapwood.models.conversation import Conversation, Message
from sapwood.models.errors import RefusedError
from sapwood.search.budget import CHARACTERS_PER_TOKEN
from sapwood.task.schema import Task
from sapwood.text import clip, count, likeness, number, one_line

logger = logging.getLogger(__name__)

SEVERAL = " Put the file's path alone on the line before its block. To change several files, give a block for each."
LONGER_FENCE = " Make each fence longer than any fence inside the file."
MAX_FILES_READ = 200
MAX_FILES_SHOWN = 6
# Replies in a row that use no round, after which the attempt ends.
MAX_MISSES = 2
GOAL_CHARACTERS = 2000
ASSIGNMENT_CHARACTERS = 1500
FAILURE_CHARACTERS = 900
SUMMARY_CHARACTERS = 300
# A local model's reply may be this many times the size of the files, and this many tokens more.
REPLY_GROWTH = 1.5
REPLY_SPARE_TOKENS = 400


async def rewrite(task: Task, client: Client, workspace: AttemptWorkspace) -> Report:
    return await _RewriteLoop(task, client, workspace).run()


class _RewriteLoop:
    """One attempt: show the files, take their new text, and score it, until the rounds or the model give out."""

    def __init__(self, task: Task, client: Client, workspace: AttemptWorkspace) -> None:
        self._task = task
        self._client = client
        self._workspace = workspace
        self._node = workspace.node
        self._is_episode = task.search.episode
        self._misses = 0
        # What the next brief says of the last try.
        self._advice = ""
        if self._is_episode:
            self._advice = f"You have {count(workspace.rounds_left, 'round')}, and see the score after each."

    async def run(self) -> Report:
        if any(each.dev is not None for each in self._node.rounds):
            await self._workspace.restore_best()
        while self._workspace.rounds_left and self._misses < MAX_MISSES:
            await self._try_once()
        if self._node.rounds:
            return Report(f"Whole-file rewrites scored {briefs.round_scores(self._node.rounds)}.")
        return Report(one_line(self._advice, SUMMARY_CHARACTERS))

    async def _try_once(self) -> None:
        shown = _files_to_show(self._workspace, self._client)
        conversation = self._open_conversation()
        conversation.begin(_instructions(shown), self._brief(shown))
        reply = await self._reply(conversation, shown)
        cut_off = reply.get("cut_off", False)
        try:
            files = rewritten_files(reply["content"], shown, self._node.hypothesis, cut_off=cut_off)
            for path, text in files.items():
                self._workspace.write(path, text)
        except RefusedError as refusal:
            await self._after_refusal(refusal, conversation, shown)
            return
        feedback = await self._workspace.evaluate()
        conversation.say("user", self._result_message(feedback, shown), round=len(self._node.rounds))
        await self._after_round(feedback)

    def _open_conversation(self) -> Conversation:
        # A fresh conversation a round keeps the prompt short, and a small model from copying its last reply.
        # An episode keeps one, since its failures are the context for its recoveries.
        name = "rewrite"
        if not self._is_episode:
            name = f"rewrite-{len(self._node.rounds)}-{self._misses}"
        return Conversation(self._client.usage_log.open("executor", self._node.id, name))

    def _brief(self, shown: dict[str, str]) -> str:
        task = self._task
        return (
            briefs.section("Task", [clip(task.goal, GOAL_CHARACTERS), briefs.metric_line(task)])
            + self._workspace.skills.brief(SMALL_ROOM, can_read=False)
            + "".join(f"{path}\n{briefs.fenced(text)}\n\n" for path, text in shown.items())
            + briefs.assignment(task, self._workspace.tree, self._node, room=ASSIGNMENT_CHARACTERS)
            + f"{self._advice}\n\n{_request(shown)}".strip()
        )

    async def _reply(self, conversation: Conversation, shown: dict[str, str]) -> Message:
        """The reply that was stored before a resume, or else a new one."""
        last = conversation.messages[-1]
        if last["role"] == "assistant":
            return last
        max_tokens = None
        if self._client.endpoint.provider == "local":
            characters = sum(map(len, shown.values()))
            max_tokens = int(characters * REPLY_GROWTH / CHARACTERS_PER_TOKEN) + REPLY_SPARE_TOKENS
        return await self._client.ask(conversation, max_tokens=max_tokens)

    async def _after_refusal(self, refusal: RefusedError, conversation: Conversation, shown: dict[str, str]) -> None:
        logger.debug("node %s: a rewrite needs repair: %s", self._node.id, refusal)
        rounds = self._node.rounds
        self._misses += 1
        self._advice = f"Your last reply could not be used: {refusal}"
        if self._is_episode:
            conversation.say("user", f"{self._advice} {_request(shown)}")
        elif rounds and rounds[-1].failure:
            # A model that can't mend its file does better to start again from one that works.
            await self._workspace.restore_best()
            self._advice = f"An earlier try failed, and was undone. {rounds[-1].failure}"

    def _result_message(self, feedback: Feedback, shown: dict[str, str]) -> str:
        """An episode's conversation goes on, so there the result comes with the next request."""
        if not (self._is_episode and self._workspace.rounds_left):
            return feedback.text
        request = _request(shown)
        if feedback.round.dev is None:
            request = f"Fix it. {request}"
        elif not feedback.improved:
            request = f"That was undone. {request}"
        return f"{feedback.text}\n{request}"

    async def _after_round(self, feedback: Feedback) -> None:
        # Going back to the start uses no round, so it counts as a miss.
        if feedback.round.commit == self._node.start:
            self._misses += 1
        else:
            self._misses = 0
        dev = feedback.round.dev
        if dev is None:
            self._advice = f"The file above failed. Fix it.\n{clip(feedback.text, FAILURE_CHARACTERS)}"
        elif feedback.improved:
            self._advice = f"The file above scored {number(dev)}, the best so far. Take the idea further."
        else:
            await self._workspace.restore_best()
            self._advice = f"Your last try scored {number(dev)}, no better, and was undone. Try another way."


def _instructions(shown: dict[str, str]) -> str:
    several = SEVERAL if len(shown) > 1 else ""
    # Only where it is needed: talk of fences makes a small model write them without end.
    holds_fence = any("```" in text for text in shown.values())
    longer_fence = LONGER_FENCE if holds_fence else ""
    return briefs.prompt("rewrite", several=several, longer_fence=longer_fence)


def _request(shown: dict[str, str]) -> str:
    return f"Write the complete new {' or '.join(shown)}."


def _files_to_show(workspace: AttemptWorkspace, client: Client) -> dict[str, str]:
    """Those that the hypothesis names, else those most like it, as far as they fit beside their rewrites."""
    idea = " ".join([workspace.node.hypothesis, *workspace.node.plan.values()])
    texts = _candidate_files(workspace, idea)
    shown: dict[str, str] = {}
    room = client.room // 2
    for path in sorted(texts, key=lambda path: -likeness(idea, f"{path} {texts[path]}")):
        if len(texts[path]) <= room and len(shown) < MAX_FILES_SHOWN:
            shown[path] = texts[path]
            room -= len(texts[path])
    if not shown:
        raise OutageError(
            f"{client.endpoint.label} can't call tools, so it must rewrite whole files, and no editable text file "
            f"is under {room:,} characters. Use a larger model, or move the code to change into a smaller file."
        )
    return shown


def _candidate_files(workspace: AttemptWorkspace, idea: str) -> dict[str, str]:
    editable = workspace.editable()
    named = [path for path in editable if path.rpartition("/")[2] in idea]
    texts = {}
    for path in (named or editable)[:MAX_FILES_READ]:
        try:
            texts[path] = workspace.read(path)
        except RefusedError:
            continue
    return texts
