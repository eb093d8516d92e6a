"""The executor for models that can't call tools: each round, the model writes a whole file again."""

from sapwood.agents.context import briefs
from sapwood.agents.interfaces import AttemptWorkspace, Report
from sapwood.agents.llm.rewrite.reply import rewritten_files
from sapwood.agents.skills.skill_set import SMALL_ROOM
from sapwood.errors import OutageError
from sapwood.models.client import Client
from sapwood.models.conversation import Conversation
from sapwood.models.errors import RefusedError
from sapwood.search.budget import CHARACTERS_PER_TOKEN
from sapwood.task.schema import Task
from sapwood.text import clip, count, likeness, number, one_line

SEVERAL = " Put the file's path alone on the line before its block. To change several files, give a block for each."
LONGER_FENCE = " Make each fence longer than any fence inside the file."
MAX_FILES = 6
MAX_MISSES = 2


async def rewrite(task: Task, client: Client, bench: AttemptWorkspace) -> Report:
    node, misses, episode = bench.node, 0, task.search.episode
    feedback = f"You have {count(bench.rounds_left, 'round')}, and see the score after each." * episode
    if any(each.dev is not None for each in node.rounds):
        await bench.restore_best()
    while bench.rounds_left and misses < MAX_MISSES:
        shown = _files_to_show(bench, client)
        # A fresh conversation a round keeps the prompt short, and a small model from copying its last reply.
        # An episode keeps one, since its failures are the context for its recoveries.
        name = "rewrite" if episode else f"rewrite-{len(node.rounds)}-{misses}"
        conversation = Conversation(client.usage_log.open("executor", node.id, name))
        conversation.begin(_instructions(shown), _brief(task, bench, shown, feedback))
        reply = conversation.messages[-1]
        if reply["role"] != "assistant":
            limit = int(sum(map(len, shown.values())) * 1.5 / CHARACTERS_PER_TOKEN) + 400
            reply = await client.ask(conversation, max_tokens=limit if client.endpoint.provider == "local" else None)
        try:
            files = rewritten_files(reply["content"], shown, node.hypothesis, cut_off=reply.get("cut_off", False))
            for path, text in files.items():
                bench.write(path, text)
        except RefusedError as refusal:
            misses, feedback = misses + 1, f"Your last reply could not be used: {refusal}"
            if episode:
                conversation.say("user", f"{feedback} {_request(shown)}")
            elif node.rounds and node.rounds[-1].failure:
                # A model that can't mend its file does better to start again from one that works.
                await bench.restore_best()
                feedback = f"An earlier try failed, and was undone. {node.rounds[-1].failure}"
            continue
        result = await bench.evaluate()
        # Going back to the start uses no round, so it counts as a miss.
        misses, told = misses + 1 if result.round.commit == node.start else 0, result.text
        if episode and bench.rounds_left:
            verdict = "Fix it." if result.round.dev is None else "" if result.improved else "That was undone."
            told = f"{told}\n{f'{verdict} {_request(shown)}'.strip()}"
        conversation.say("user", told, round=len(node.rounds))
        if result.round.dev is None:
            feedback = f"The file above failed. Fix it.\n{clip(result.text, 900)}"
        elif result.improved:
            feedback = f"The file above scored {number(result.round.dev)}, the best so far. Take the idea further."
        else:
            await bench.restore_best()
            feedback = f"Your last try scored {number(result.round.dev)}, no better, and was undone. Try another way."
    scores = ", ".join(number(each.dev) if each.dev is not None else "failed" for each in node.rounds)
    return Report(f"Whole-file rewrites scored {scores}." if scores else one_line(feedback, 300))


def _instructions(shown: dict[str, str]) -> str:
    several = SEVERAL if len(shown) > 1 else ""
    # Only where it is needed: talk of fences makes a small model write them without end.
    holds_fence = any("```" in text for text in shown.values())
    longer_fence = LONGER_FENCE if holds_fence else ""
    return briefs.prompt("rewrite", several=several, longer_fence=longer_fence)


def _brief(task: Task, bench: AttemptWorkspace, shown: dict[str, str], feedback: str) -> str:
    better = "higher" if task.maximize else "lower"
    return (
        briefs.section("Task", [clip(task.goal, 2000), f"Metric: {task.metric}; {better} is better."])
        + bench.skills.brief(SMALL_ROOM, can_read=False)
        + "".join(f"{path}\n{briefs.fenced(text)}\n\n" for path, text in shown.items())
        + briefs.assignment(task, bench.tree, bench.node, room=1500)
        + f"{feedback}\n\n{_request(shown)}".strip()
    )


def _request(shown: dict[str, str]) -> str:
    return f"Write the complete new {' or '.join(shown)}."


def _files_to_show(bench: AttemptWorkspace, client: Client) -> dict[str, str]:
    """Those that the hypothesis names, else those most like it, as far as they fit beside their rewrites."""
    idea = " ".join([bench.node.hypothesis, *bench.node.plan.values()])
    paths = bench.editable()
    paths = [path for path in paths if path.rpartition("/")[2] in idea] or paths
    texts = {}
    for path in paths[:200]:
        try:
            texts[path] = bench.read(path)
        except RefusedError:
            continue
    shown: dict[str, str] = {}
    room = client.room // 2
    for path in sorted(texts, key=lambda path: -likeness(idea, f"{path} {texts[path]}")):
        if len(texts[path]) <= room and len(shown) < MAX_FILES:
            shown[path], room = texts[path], room - len(texts[path])
    if not shown:
        raise OutageError(
            f"{client.endpoint.label} can't call tools, so it must rewrite whole files, and no editable text file "
            f"is under {room:,} characters. Use a larger model, or move the code to change into a smaller file."
        )
    return shown
