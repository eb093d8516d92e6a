"""A model as executor: rounds of edit, evaluate and reflect, bound to one hypothesis."""

import re

from sapwood.agents.context import briefs
from sapwood.agents.interfaces import AttemptWorkspace, Report
from sapwood.agents.llm.executor_tools import CHANGING_TOOLS, tools_for
from sapwood.agents.llm.rewrite.executor import rewrite
from sapwood.models.client import Client, NoToolsError
from sapwood.models.conversation import Conversation, Message, last_object
from sapwood.models.tools import Tool, answer, definitions
from sapwood.task.schema import Task

# Requests between two evaluations, before the model is told to get on, and then stopped.
PATIENT_TURNS, LAST_TURN = 40, 45
MAX_NUDGES = 2
NO_ROUNDS = "No rounds are left. Give your report."


class ModelExecutor:
    def __init__(self, task: Task, client: Client) -> None:
        self._task = task
        self._client = client

    async def attempt(self, bench: AttemptWorkspace) -> Report:
        if self._client.calls_tools:
            try:
                return await self._with_tools(bench)
            except NoToolsError:
                pass
        return await rewrite(self._task, self._client, bench)

    async def _with_tools(self, bench: AttemptWorkspace) -> Report:
        task, client, node = self._task, self._client, bench.node
        conversation = Conversation(client.usage_log.open("executor", node.id, "tools"))
        conversation.begin(briefs.prompt("executor", rounds=task.search.rounds), executor_brief(task, bench))
        tools = tools_for(bench)
        reply = await _catch_up(conversation, tools, bench)
        idle_turns = nudges = overtime = 0
        while True:
            reply = reply or await client.ask(conversation, tools=definitions(tools))
            if "tool_calls" not in reply:
                worked = any("tool_calls" in message for message in conversation.messages)
                if nudges >= MAX_NUDGES or (worked and reply["content"] and not reply.get("cut_off")):
                    return report_in(reply["content"])
                if not (worked or reply.get("cut_off")) and (nudges or "```" in reply["content"]):
                    client.give_up_tools()
                nudges += 1
                cut = "Your reply was cut off; be briefer. " * reply.get("cut_off", False)
                conversation.say("user", f"{cut}Go on: use the tools to test the hypothesis, then report.")
            else:
                overtime += not bench.rounds_left
                if overtime > 1 or idle_turns >= LAST_TURN:
                    return report_in(reply["content"])
                rounds = len(node.rounds)
                await _answer_calls(conversation, tools, bench, reply)
                idle_turns = idle_turns + 1 if len(node.rounds) == rounds else 0
                if idle_turns == PATIENT_TURNS:
                    conversation.say("user", f"You have {LAST_TURN - PATIENT_TURNS} turns left to call evaluate.")
            reply = None


def executor_brief(task: Task, bench: AttemptWorkspace) -> str:
    stable = briefs.task_brief(task, bench) + bench.skills.brief()
    return stable + briefs.code(bench, 4_000) + briefs.assignment(task, bench.tree, bench.node).strip()


async def _answer_calls(
    conversation: Conversation, tools: dict[str, Tool], bench: AttemptWorkspace, reply: Message
) -> None:
    at = next(index for index, message in enumerate(conversation.messages) if message is reply)
    answered = sum(message["role"] == "tool" for message in conversation.messages[at:])
    for call in reply["tool_calls"][answered:]:
        rounds = len(bench.node.rounds)
        result = await answer(tools, call) if bench.rounds_left else NO_ROUNDS
        mark = {"round": rounds + 1} if len(bench.node.rounds) > rounds else {}
        conversation.say("tool", result, tool_call_id=call["id"], **mark)


async def _catch_up(conversation: Conversation, tools: dict[str, Tool], bench: AttemptWorkspace) -> Message | None:
    """After a resume the files are the last round's. Redo the edits made since, without asking the model."""
    calls: list[Message] = []
    redo: list[Message] = []
    reply = None
    for message in conversation.messages:
        if message["role"] == "assistant":
            reply, calls = message, list(message.get("tool_calls", ()))
        elif message["role"] == "tool":
            redo.append(calls.pop(0))
            if "round" in message and bench.node.rounds[message["round"] - 1].commit:
                redo.clear()
            reply = reply if calls else None
        else:
            reply = None
    for call in redo:
        if call["function"]["name"] in CHANGING_TOOLS:
            await answer(tools, call)
    return reply


def report_in(text: str) -> Report:
    data = last_object(text) or {}
    if isinstance(summary := data.get("summary"), str):
        return Report(summary, str(data.get("insight") or ""))
    summary, *insight = re.split(r"(?i)[*#]{0,4}\binsight\*{0,2}:\*{0,2}", text, maxsplit=1)
    return Report(re.sub(r"(?i)^\W{0,6}summary\W{1,4}", "", summary).strip(), "".join(insight).strip())
