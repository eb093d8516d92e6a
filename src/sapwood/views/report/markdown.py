"""A run as Markdown for a pull request, short enough for GitHub's 65,536 characters."""

import re

from sapwood.store.documents import Json
from sapwood.text import number, one_line
from sapwood.views.terminal.text import harmless, measured_splits, other_notes

MAX_STEPS, MAX_LISTED, MAX_DIFF = 20, 10, 15_000
MAX_FINDINGS, MAX_QUOTES = 6, 3
VERDICTS = {"better": "better on dev, not merged", "refuted": "no gain on dev", "failed": "failed, so untested"}


def plain(text: str, limit: int = 300) -> str:
    """One line that renders as typed. A word joiner keeps GitHub from making links, mentions and emoji of it."""
    joined = re.sub(r"(?i)([@#:]|www|gh(?=-))(?=\S)", "\\1\u2060", harmless(one_line(text, limit)))
    return re.sub(r"[\\`*_\[\]<>&|~$#]", r"\\\g<0>", joined)


def markdown(story: Json, diff: str) -> str:
    nodes, rates = {node["id"]: node for node in story["nodes"]}, story["rates"]
    splits = measured_splits(story)
    state = story["state"] + (f", as {story['why']}" if story["why"] else "")
    parts = [
        f"# {plain(story['goal'], 200)}",
        f"**{plain(story['objection'])}**" if story["objection"] else "",
        f"**{plain(story['answer'])}**",
        f"Spent: {plain(story['cost'])}. Run `{story['run']}`: {state}. Branch `{story['branch']}`.",
        _table(
            [f"{plain(story['metric'])} ({story['direction']})", *splits],
            [[side, *(number(story[side].get(split)) for split in splits)] for side in ("baseline", "best")],
        )
        * bool(splits),
        "\n".join(f"> - {plain(note)}" for note in other_notes(story)),
    ]
    if story["steps"]:
        parts += _changes(story["steps"], nodes, diff)
    for title, listed in (("What did not work", story["lost"]), ("Still untried", story["untried"])):
        if listed["count"]:
            items = "\n".join(_item(nodes[node]) for node in listed["ids"][:MAX_LISTED])
            parts += [f"## {title}", items, _more(listed["count"] - MAX_LISTED)]
    if research := story["research"]:
        # The first survey, and the latest of the rest.
        shown = [research[0], *research[1:][1 - MAX_FINDINGS :]]
        parts += ["## Research", *map(_finding, shown), _more(len(research) - MAX_FINDINGS)]
    each = f", by r̄ = {rates['mean_gain']:.4g} each on dev" if rates["gaining"] else ""
    parts += [
        "## Would more budget pay?",
        " → ".join(f"{stage}: {amount:,}" for stage, amount in story["funnel"].items()),
        f"T\\* = {rates['gaining']:,} of the attempts gained{each}. {rates['outlook']}",
    ]
    return "\n\n".join(filter(None, parts)) + "\n"


def _changes(steps: list[Json], nodes: dict[str, Json], diff: str) -> list[str]:
    rows = [
        [
            f"`{one_line(step['id'], 40)}` {plain(nodes[step['id']]['hypothesis'])}",
            f"{step['value']:+.4g}",
            f"{step['low']:.4g} to {step['high']:.4g}",
            f"{step['share']:.0%}",
        ]
        for step in sorted(sorted(steps, key=lambda step: -step["share"])[:MAX_STEPS], key=steps.index)
    ]
    shown = harmless(diff[:MAX_DIFF])
    fence = "`" * max([3, *(len(ticks) + 1 for ticks in re.findall("`+", shown))])
    cut = f", its first {MAX_DIFF:,} characters" * (len(diff) > MAX_DIFF)
    return [
        "## What changed",
        _table(["merged step", f"gain on {steps[0]['split']}", "95% interval", "share"], rows),
        _more(len(steps) - MAX_STEPS),
        "Each step's gain is the gate's estimate against the trunk before it.",
        f"<details><summary>The diff{cut}</summary>\n\n{fence}diff\n{shown.rstrip()}\n{fence}\n\n</details>",
    ]


def _item(node: Json) -> str:
    text = f"- `{one_line(node['id'], 40)}` {plain(node['hypothesis'])}"
    if verdict := VERDICTS.get(node["outcome"]):
        gain = "" if node["gain"] is None else f" ({node['gain']:+z.4g})"
        text += f"\n  - *{verdict}{gain}.* {plain(node['reason'])} {plain(node['insight'])}".rstrip()
    return text


def _finding(finding: Json) -> str:
    quotes = (
        f"- “{plain(each['quote'], 200)}” " + (f"<{each['link']}>" if each["link"] else plain(each["source"], 100))
        for each in finding["evidence"][:MAX_QUOTES]
    )
    head = f"**{plain(finding['title'], 80)}.** *{finding['trust']}* {plain(finding['answer'], 600)}"
    return "\n\n".join(filter(None, [head, "\n".join(quotes), _more(len(finding["evidence"]) - MAX_QUOTES)]))


def _table(head: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (head, ["---", *["--:"] * (len(head) - 1)], *rows))


def _more(amount: int) -> str:
    return f"And {amount:,} more." if amount > 0 else ""
