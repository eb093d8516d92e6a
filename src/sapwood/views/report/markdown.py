"""A run as Markdown for a pull request, short enough for GitHub's 65,536 characters."""

import re

from sapwood.store.documents import Json
from sapwood.text import number, one_line
from sapwood.views.terminal import phrases
from sapwood.views.terminal.text import harmless

MAX_STEPS = 20
MAX_LISTED = 10
MAX_DIFF = 15_000
MAX_FINDINGS = 6
MAX_QUOTES = 3
MAX_ID = 40
# In characters, for the answer and for each note.
MAX_SENTENCES = 500
VERDICTS = {"better": "better on dev, not merged", "refuted": "no gain on dev", "failed": "failed, so untested"}

# What GitHub makes a link, a mention or an emoji of, unless a word joiner follows it.
AUTOLINK_START = re.compile(r"([@#:]|www|gh(?=-))(?=\S)", re.IGNORECASE)
WORD_JOINER = "\u2060"
MARKUP_CHARACTER = re.compile(r"[\\`*_\[\]<>&|~$#]")


def plain(text: str, limit: int = 300) -> str:
    """One line that renders as typed."""
    line = harmless(one_line(text, limit))
    line = AUTOLINK_START.sub(rf"\1{WORD_JOINER}", line)
    return MARKUP_CHARACTER.sub(r"\\\g<0>", line)


def markdown(story: Json, diff: str) -> str:
    nodes = {node["id"]: node for node in story["nodes"]}
    blocks = [
        *_result(story),
        *_changes(story["steps"], nodes, diff),
        *_node_list("What did not work", story["lost"], nodes),
        *_node_list("Still untried", story["untried"], nodes),
        *_research(story["research"]),
        *_outlook(story),
    ]
    return "\n\n".join(blocks) + "\n"


def _result(story: Json) -> list[str]:
    blocks = [f"# {plain(story['goal'], 200)}"]
    if story["objection"]:
        blocks.append(f"**{plain(story['objection'])}**")
    blocks.append(f"**{plain(story['answer'], MAX_SENTENCES)}**")
    state = phrases.state_and_reason(story)
    blocks.append(f"Spent: {plain(story['cost'])}. Run `{story['run']}`: {state}. Branch `{story['branch']}`.")
    if splits := phrases.measured_splits(story):
        blocks.append(_score_table(story, splits))
    if notes := phrases.other_notes(story):
        blocks.append("\n".join(f"> - {plain(note, MAX_SENTENCES)}" for note in notes))
    return blocks


def _score_table(story: Json, splits: list[str]) -> str:
    head = [f"{plain(story['metric'])} ({story['direction']})", *splits]
    rows = []
    for side in ("baseline", "best"):
        scores = [number(story[side].get(split)) for split in splits]
        rows.append([side, *scores])
    return _table(head, rows)


def _changes(steps: list[Json], nodes: dict[str, Json], diff: str) -> list[str]:
    if not steps:
        return []
    largest = sorted(steps, key=lambda step: -step["share"])[:MAX_STEPS]
    rows = [_step_row(step, nodes[step["id"]]) for step in steps if step in largest]
    return [
        "## What changed",
        _table(["merged step", f"gain on {steps[0]['split']}", "95% interval", "share"], rows),
        *_and_more(len(steps) - MAX_STEPS),
        "Each step's gain is the gate's estimate against the trunk before it.",
        _folded_diff(diff),
    ]


def _step_row(step: Json, node: Json) -> list[str]:
    interval = "none"
    # Earlier releases stored an interval of no width.
    if step["low"] != step["high"]:
        interval = f"{step['low']:.4g} to {step['high']:.4g}"
    return [_id_and_hypothesis(node), f"{step['value']:+z.4g}", interval, f"{step['share']:.0%}"]


def _folded_diff(diff: str) -> str:
    title = "The diff"
    if len(diff) > MAX_DIFF:
        title += f", its first {MAX_DIFF:,} characters"
    shown = harmless(diff[:MAX_DIFF])
    # A fence must be longer than any run of backticks inside it.
    longest_run = max((len(run) for run in re.findall("`+", shown)), default=0)
    fence = "`" * max(3, longest_run + 1)
    return f"<details><summary>{title}</summary>\n\n{fence}diff\n{shown.rstrip()}\n{fence}\n\n</details>"


def _node_list(title: str, listing: Json, nodes: dict[str, Json]) -> list[str]:
    if not listing["count"]:
        return []
    items = [_node_item(nodes[node_id]) for node_id in listing["ids"][:MAX_LISTED]]
    return [f"## {title}", "\n".join(items), *_and_more(listing["count"] - MAX_LISTED)]


def _node_item(node: Json) -> str:
    item = f"- {_id_and_hypothesis(node)}"
    verdict = VERDICTS.get(node["outcome"])
    if not verdict:
        return item
    if node["gain"] is not None:
        verdict += f" ({node['gain']:+z.4g})"
    return f"{item}\n  - *{verdict}.* {plain(node['reason'])} {plain(node['insight'])}".rstrip()


def _id_and_hypothesis(node: Json) -> str:
    return f"`{one_line(node['id'], MAX_ID)}` {plain(node['hypothesis'])}"


def _research(findings: list[Json]) -> list[str]:
    if not findings:
        return []
    # The first survey, and the latest of the rest.
    first, *rest = findings
    latest = rest[-(MAX_FINDINGS - 1) :]
    blocks = ["## Research"]
    for finding in (first, *latest):
        blocks += _finding(finding)
    return blocks + _and_more(len(findings) - MAX_FINDINGS)


def _finding(finding: Json) -> list[str]:
    blocks = [f"**{plain(finding['title'], 80)}.** *{finding['trust']}* {plain(finding['answer'], 600)}"]
    evidence = finding["evidence"]
    if evidence:
        blocks.append("\n".join(_quotation(each) for each in evidence[:MAX_QUOTES]))
    return blocks + _and_more(len(evidence) - MAX_QUOTES)


def _quotation(evidence: Json) -> str:
    source = f"<{evidence['link']}>" if evidence["link"] else plain(evidence["source"], 100)
    return f"- “{plain(evidence['quote'], 200)}” {source}"


def _outlook(story: Json) -> list[str]:
    rates = story["rates"]
    funnel = " → ".join(f"{stage}: {amount:,}" for stage, amount in story["funnel"].items())
    gained = f"T\\* = {rates['gaining']:,} of the attempts gained"
    if rates["gaining"]:
        gained += f", by r̄ = {rates['mean_gain']:.4g} each on dev"
    return ["## Would more budget pay?", funnel, f"{gained}. {rates['outlook']}"]


def _table(head: list[str], rows: list[list[str]]) -> str:
    """Each column after the first holds figures, and is aligned to the right."""
    alignment = ["---"] + ["--:"] * (len(head) - 1)
    return "\n".join(f"| {' | '.join(row)} |" for row in (head, alignment, *rows))


def _and_more(unshown: int) -> list[str]:
    if unshown <= 0:
        return []
    return [f"And {unshown:,} more."]
