"""A run in words, for a terminal. Whatever a model or a repository wrote is shown as text, never obeyed."""

import re
from collections.abc import Iterator
from typing import Any

from sapwood.text import count, duration, list_some, number, one_line
from sapwood.views.research import cited

Json = dict[str, Any]
CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
MARKS = {"merged": "✔", "done": "·", "failed": "✗", "pruned": "✂", "running": "▶", "pending": "○"}
STOPS = {
    "attempts": "its attempts are used",
    "tokens": "its tokens are used",
    "usd": "its dollars are used",
    "time": "its time is used, less a reserve for measuring the gain",
    "target": "the target is reached",
    "patience": "no recent attempt merged",
    "exhausted": "no idea is left",
    "stopped": "you stopped it",
    "killed": "its process was killed",
}
MAX_INDENT = 12
MAX_ACTIVITY = 20


def harmless(text: str) -> str:
    return CONTROLS.sub("\ufffd", text.replace("\r\n", "\n"))


def status(run: Json) -> str:
    why = STOPS.get(run["stop_reason"])
    lines = [
        *_objection(run),
        f"Run {run['run']}: {run['state']}{f', as {why}' if why else ''}",
        f"Goal: {one_line(run['goal'], 200)}",
        "",
    ]
    splits = measured_splits(run)
    lines.append(f"  {one_line(run['metric'], 22):<22}" + "".join(f"{split:>13}" for split in splits))
    for side in ("baseline", "best"):
        lines.append(f"  {side:<22}" + "".join(f"{number(run[side].get(split)):>13}" for split in splits))
    merged = [node for node in run["nodes"] if node["status"] == "merged"]
    lines += ["", gain(run), f"Spent: {spent(run['spent'])}.", *other_notes(run)]
    if merged:
        lines += ["", f"Merged into {run['branch']}:"]
        lines += [f"  {node['id']}  {one_line(node['hypothesis'], 100)}" for node in merged[-10:]]
    if run["paused"]:
        lines += ["", "Paused: `sapwood steer continue` goes on."]
    lines += [awaiting(each["node"], each["kind"]) for each in run["awaiting"]]
    if run["activity"]:
        lines += ["", *map(describe_activity, run["activity"][:MAX_ACTIVITY])]
    if run["state"] in ("interrupted", "failed"):
        lines += ["", "Next: `sapwood resume` goes on from here."]
    elif run["objection"]:
        lines += ["", "Next: keep your own code. `sapwood tree` shows what was tried and learned."]
    elif run["state"] == "finished":
        first = (
            "`sapwood apply` puts the change into your working tree"
            if merged
            else "`sapwood resume --attempts N` goes on"
        )
        lines += ["", f"Next: {first}; `sapwood tree` shows what was tried and learned."]
    return "\n".join(lines)


def _objection(document: Json) -> list[str]:
    return [document["objection"], ""] if document["objection"] else []


def other_notes(run: Json) -> list[str]:
    """The notes apart from the objection, which a view puts before all else."""
    return [note for note in run["notes"] if note != run["objection"]]


def measured_splits(run: Json) -> list[str]:
    return [split for split in ("dev", "test", "final") if run["baseline"].get(split) is not None]


def awaiting(node: str, kind: str) -> str:
    approve = f"sapwood steer approve {node} {kind}"
    return f"The {kind} of {node} waits for you: `sapwood show {node}`, then `{approve}` or `veto`."


def describe_activity(activity: Json) -> str:
    what, time = activity["what"][0].upper() + activity["what"][1:], duration(activity["seconds"])
    others = list_some(activity["waits_for"], 3) or "its turn"
    if activity["state"] == "waiting":
        return f"{what} has been waiting {time} for {others}."
    if activity["state"] == "held":
        return f"{what} began {time} ago, and is held still for {others}."
    return f"{what} has been running for {time}."


def gain(run: Json) -> str:
    found = run["gain"]
    if not found and run["objection"]:
        return "Gain: none. The result failed when measured afresh."
    if not found:
        return "Gain: not measured." if run["state"] == "finished" else "Gain: measured when the run ends."
    if run["best"]["commit"] == run["baseline"]["commit"]:
        if any(each["kind"] == "merge" for each in run["awaiting"]):
            return "Gain: none yet. A change cleared the gate, and waits for approval."
        return "Gain: none. No change cleared the gate."
    where = f"the held-out {found['split']} split" if run["held_out"] else "dev, not held out"
    bounds = f"95% interval {found['low']:.4g} to {found['high']:.4g}"
    if found["low"] == found["high"]:
        bounds = "the same in every repeat" if found["repeats"] > 1 else "measured once"
    if found["value"] < 0:
        return _loss(run, where, bounds)
    doubt = " The interval includes no gain at all." if found["low"] <= 0 else ""
    value, metric = found["value"], run["metric"]
    change = f"{value:+.4g} {metric}" if run["direction"] == "maximize" else f"{metric} lower by {value:.4g}"
    return f"Gain: {change} on {where} ({bounds}).{doubt}"


def _loss(run: Json, where: str, bounds: str) -> str:
    found = run["gain"]
    way = "lower" if run["direction"] == "maximize" else "higher"
    doubt = " Noise could explain it." if found["high"] >= 0 else ""
    change = f"{run['metric']} {way} by {-found['value']:.4g}"
    return f"Loss: {change} on {where}, a gain of {found['value']:.4g} ({bounds}).{doubt}"


def spent(amounts: Json) -> str:
    parts = [count(amounts["attempts"], "attempt"), count(amounts["tokens"], "token")]
    if amounts["cached_tokens"]:
        parts[-1] += f" ({amounts['cached_tokens']:,} cached)"
    if amounts["usd"]:
        parts.append(f"${amounts['usd']:.2f}" if amounts["usd"] >= 0.1 else f"${amounts['usd']:.2g}")
    seconds = amounts["seconds" if "seconds" in amounts else "busy_seconds"]
    return ", ".join([*parts, count(amounts["evaluations"], "evaluation"), duration(seconds)])


def tree(run: Json, width: int) -> str:
    children: dict[str | None, list[Json]] = {}
    for node in run["nodes"]:
        children.setdefault(node["parent"], []).append(node)
    lines, stack = [], [(children[None][0], "", "")]
    while stack:
        node, lead, trail = stack.pop()
        label = "baseline" if node["parent"] is None else node["status"]
        score = f" {number(node['dev'])}" if node["dev"] is not None else ""
        head = f"{lead}{MARKS[node['status']]} {_short(node['id'])} [{label}{score}] "
        lines.append(head + one_line(node["hypothesis"], max(width - len(head), 40)))
        below = children.get(node["id"], [])
        for name in ("reason", "insight"):
            if node[name]:
                margin = f"{trail}{'│' if below else ' '}   {name}: "
                lines.append(margin + one_line(node[name], max(width - len(margin), 40)))
        trail = trail[-3 * MAX_INDENT :]
        stack += [
            (child, trail + ("├─ " if index else "└─ "), trail + ("│  " if index else "   "))
            for index, child in enumerate(reversed(below))
        ]
    warnings = [note for note in other_notes(run) if note in run["warnings"]]
    return "\n".join([*_objection(run), *lines, "", gain(run), *warnings])


def _short(node_id: str) -> str:
    return node_id if len(node_id) <= 60 else f"{node_id[:20]}…{node_id[-20:]}"


def node(detail: Json) -> str:
    facts = {
        "hypothesis": detail["hypothesis"],
        **{part.replace("_", " "): text for part, text in detail["plan"].items()},
        "rationale": detail["rationale"],
        "prior": f"{detail['prior']:.2f}" if detail["parent"] else "",
        "dev": number(detail["dev"]) + (f" (gain {detail['gain']:+z.4g})" if detail["gain"] is not None else ""),
        "rounds": "\n".join(each["failure"] or number(each["dev"]) for each in detail["rounds"]),
        "summary": detail["summary"],
        "insight": detail["insight"],
        "reason": detail["reason"],
        "gate": detail["gate"]
        and f"on {detail['gate']['split']}: {detail['gate']['note']}\n{detail['gate'].get('log', '')}",
        "review": detail["review"] and detail["review"]["reason"],
        "novelty": detail["novelty"] and _finding(detail["novelty"]),
        "research": "\n\n".join(map(_finding, detail["prior_work"])),
        "left out": list_some(detail["left_out"], 20),
        "commit": detail["commit"],
        "spent": spent(detail["spent"]),
    }
    rows = (f"  {name:<15}" + text.strip().replace("\n", "\n" + " " * 17) for name, text in facts.items() if text)
    return "\n".join(
        [*_objection(detail), f"Node {detail['id']}: {detail['status']}", *rows, "", detail["diff"]]
    ).rstrip()


def _finding(finding: Json) -> str:
    shown = cited(finding)
    quotes = (f'- "{one_line(each["quote"], 500)}" ({one_line(each["source"], 300)})' for each in shown["evidence"])
    return "\n".join([shown["title"], shown["trust"], shown["answer"], *quotes])


def transcripts(conversations: list[Json]) -> Iterator[str]:
    for conversation in conversations:
        yield f"===== {conversation['role']} ====="
        for message in conversation["messages"]:
            yield f"--- {message['role']} ---\n{message['content']}".rstrip()
            for call in message.get("tool_calls", ()):
                yield f"{call['function']['name']}({call['function']['arguments']})"


def runs(listed: list[Json]) -> str:
    rows = [f"{'run':<22}{'state':<13}{'attempts':>8}{'gain':>12}  goal"]
    for run in listed:
        if run["state"] == "unreadable":
            rows.append(f"{run['run']:<22}{run['state']:<13}{run['error']}")
            continue
        found = f"{run['gain']['value']:+.4g}" if run["gain"] else "-"
        marks = "[not held out] " * (not run["held_out"]) + "[NOT SEALED] " * (not run["sealed"])
        if run["objection"]:
            marks = f"[DO NOT APPLY: {'worse' if run['gain'] else 'failed'}] {marks}"
        goal = marks + one_line(run["goal"], 50)
        rows.append(f"{run['run']:<22}{run['state']:<13}{run['spent']['attempts']:>8}{found:>12}  {goal}")
    return "\n".join(rows)


def applied(found: Json) -> str:
    lines = _objection(found)
    if not found["files"]:
        lines.append("The change is already in place." if found["merged"] else "Nothing merged, so nothing changed.")
        return "\n".join(lines)
    lines.append(f"Changed {count(len(found['files']), 'file')}, uncommitted. `git diff` shows how.")
    lines += [f"  {path}" for path in found["files"]]
    return "\n".join([*lines, *other_notes(found)])
