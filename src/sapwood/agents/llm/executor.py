"""A model as executor: rounds of edit, evaluate and reflect, bound to one hypothesis."""

import logging
import re
from contextlib import suppress

from sapwood.agents.context import briefs
from sapwood.agents.interfaces import NO_ROUNDS_LEFT, AttemptWorkspace, Report
from sapwood.agents.llm.executor_tools import is_replayed, tools_for
from sapwood.agents.llm.rewrite.executor import rewrite
from sapwood.models.client import Client, NoToolsError
from sapwood.models.conversation import Conversation, Message, last_object
from sapwood.models.tools import ToolResult, answer, definitions
from sapwood.task.schema import Task

logger = logging.getLogger(__name__)

# Turns without an evaluation before the model is told to get on, and before it is stopped.
WARNING_TURN = 40
LAST_TURN = 45
# How often a model that neither calls a tool nor reports is told to go on.
MAX_NUDGES = 2
# Turns of tool calls that are answered with NO_ROUNDS_LEFT before the model is stopped.
MAX_LATE_TURNS = 1
SUMMARY_LABEL = re.compile(r"(?i)^\W{0,6}summary\W{1,4}")
INSIGHT_LABEL = re.compile(r"(?i)[*#]{0,4}\binsight\*{0,2}:\*{0,2}")


class ModelExecutor:
    """A model that calls tools works with them. Any other rewrites whole files."""

    def __init__(self, task: Task, client: Client) -> None:
        self._task = task
        self._client = client

    async def attempt(self, workspace: AttemptWorkspace) -> Report:
        if self._client.calls_tools:
            with suppress(NoToolsError):
                return await _ToolLoop(self._task, self._client, workspace).run()
        return await rewrite(self._task, self._client, workspace)


class _ToolLoop:
    """One attempt's conversation: ask the model and answer its calls, until it reports or is stopped."""

    def __init__(self, task: Task, client: Client, workspace: AttemptWorkspace) -> None:
        self._task = task
        self._client = client
        self._workspace = workspace
        self._node = workspace.node
        self._conversation = Conversation(client.usage_log.open("executor", self._node.id, "tools"))
        self._tools = tools_for(workspace)
        self._turns_without_round = 0
        self._late_turns = 0
        self._nudges = 0

    async def run(self) -> Report:
        system = briefs.prompt("executor", rounds=self._task.search.rounds)
        self._conversation.begin(system, executor_brief(self._task, self._workspace))
        reply = await self._catch_up() or await self._ask()
        while await self._respond_to(reply):
            reply = await self._ask()
        return report_in(reply["content"])

    async def _ask(self) -> Message:
        return await self._client.ask(self._conversation, tools=definitions(self._tools))

    async def _respond_to(self, reply: Message) -> bool:
        """Whether the conversation goes on."""
        if "tool_calls" in reply:
            return await self._respond_to_calls(reply)
        return self._respond_to_text(reply)

    def _respond_to_text(self, reply: Message) -> bool:
        has_called_tools = any("tool_calls" in message for message in self._conversation.messages)
        cut_off = reply.get("cut_off", False)
        is_report = has_called_tools and reply["content"] and not cut_off
        if is_report or self._nudges >= MAX_NUDGES:
            return False
        could_have_called = not has_called_tools and not cut_off
        if could_have_called and (self._nudges or "```" in reply["content"]):
            self._client.give_up_tools()
        self._nudges += 1
        logger.debug("node %s: the reply held no call and no report; asking to go on", self._node.id)
        nudge = "Go on: use the tools to test the hypothesis, then report."
        if cut_off:
            nudge = f"Your reply was cut off; be briefer. {nudge}"
        self._conversation.say("user", nudge)
        return True

    async def _respond_to_calls(self, reply: Message) -> bool:
        if not self._workspace.rounds_left:
            self._late_turns += 1
        if self._late_turns > MAX_LATE_TURNS or self._turns_without_round >= LAST_TURN:
            logger.debug("node %s: stopping a model that is out of rounds or turns", self._node.id)
            return False
        rounds_before = len(self._node.rounds)
        for call in self._unanswered_calls(reply):
            await self._answer(call)
        if len(self._node.rounds) == rounds_before:
            self._turns_without_round += 1
        else:
            self._turns_without_round = 0
        if self._turns_without_round == WARNING_TURN:
            self._conversation.say("user", f"You have {LAST_TURN - WARNING_TURN} turns left to call evaluate.")
        return True

    def _unanswered_calls(self, reply: Message) -> list[Message]:
        """All of its calls, unless the run was stopped after some of them."""
        messages = self._conversation.messages
        position = next(index for index, message in enumerate(messages) if message is reply)
        results = [message for message in messages[position:] if message["role"] == "tool"]
        return list(reply["tool_calls"][len(results) :])

    async def _answer(self, call: Message) -> None:
        rounds_before = len(self._node.rounds)
        result = ToolResult(NO_ROUNDS_LEFT, refused=True)
        if self._workspace.rounds_left:
            result = await answer(self._tools, call)
        fields: Message = {"tool_call_id": call["id"], "refused": result.refused}
        if len(self._node.rounds) > rounds_before:
            fields["round"] = rounds_before + 1
        self._conversation.say("tool", result.text, **fields)

    async def _catch_up(self) -> Message | None:
        """After a resume the files are the last round's. Redo the edits made since, without asking the model.

        Returns the model's last reply, if that still needs a response.
        """
        open_reply = None
        unanswered: list[Message] = []
        since_last_commit: list[Message] = []
        for message in self._conversation.messages:
            if message["role"] == "assistant":
                open_reply = message
                unanswered = list(message.get("tool_calls", ()))
            elif message["role"] == "tool":
                since_last_commit.append(unanswered.pop(0))
                if "round" in message and self._node.rounds[message["round"] - 1].commit:
                    since_last_commit.clear()
                if not unanswered:
                    open_reply = None
            else:
                open_reply = None
        for call in since_last_commit:
            if is_replayed(call["function"]["name"]):
                logger.debug("node %s: replaying a call of %s", self._node.id, call["function"]["name"])
                await answer(self._tools, call)
        return open_reply


def executor_brief(task: Task, workspace: AttemptWorkspace) -> str:
    return (
        briefs.task_brief(task, workspace)
        + workspace.skills.brief()
        + briefs.code(workspace)
        + briefs.assignment(task, workspace.tree, workspace.node).strip()
    )


def report_in(text: str) -> Report:
    """A report given as JSON, or as text in which "Insight:" starts the insight."""
    data = last_object(text) or {}
    summary = data.get("summary")
    if isinstance(summary, str):
        return Report(summary, str(data.get("insight") or ""))
    summary = text
    insight = ""
    if label := INSIGHT_LABEL.search(text):
        summary = text[: label.start()]
        insight = text[label.end() :]
    return Report(SUMMARY_LABEL.sub("", summary).strip(), insight.strip())
