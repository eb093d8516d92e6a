"""What `sapwood tree` prints."""

from collections import defaultdict
from dataclasses import dataclass

from sapwood.store.documents import Json
from sapwood.text import number, one_line
from sapwood.views.terminal import phrases

MARKS = {"merged": "✔", "done": "·", "failed": "✗", "pruned": "✂", "running": "▶", "pending": "○"}
# Twelve levels. Deeper nodes are not indented further, so that their text keeps its room.
MAX_INDENT = 36
# However narrow the terminal is.
MIN_TEXT_WIDTH = 40
# Of a longer id, only the two ends are shown.
MAX_ID = 60
ID_END = 20


@dataclass(frozen=True)
class _Placed:
    node: Json
    # The branch lines that stand before the node's first line, and before all that is under that line.
    lead: str = ""
    indent: str = ""


def render_tree(run: Json, width: int) -> str:
    lines = phrases.objection_lines(run)
    lines += _tree_lines(run["nodes"], width)
    lines += ["", phrases.gain_sentence(run)]
    lines += [note for note in phrases.other_notes(run) if note in run["warnings"]]
    return "\n".join(lines)


def _tree_lines(nodes: list[Json], width: int) -> list[str]:
    by_parent: defaultdict[str | None, list[Json]] = defaultdict(list)
    for node in nodes:
        by_parent[node["parent"]].append(node)
    root = by_parent[None][0]
    lines = []
    # A tree may be deeper than Python's recursion limit.
    stack = [_Placed(root)]
    while stack:
        placed = stack.pop()
        children = by_parent[placed.node["id"]]
        lines += _node_lines(placed, width, has_children=bool(children))
        indent = placed.indent[-MAX_INDENT:]
        for child in reversed(children):
            if child is children[-1]:
                stack.append(_Placed(child, f"{indent}└─ ", f"{indent}   "))
            else:
                stack.append(_Placed(child, f"{indent}├─ ", f"{indent}│  "))
    return lines


def _node_lines(placed: _Placed, width: int, *, has_children: bool) -> list[str]:
    node = placed.node
    label = "baseline" if node["parent"] is None else node["status"]
    if node["dev"] is not None:
        label += f" {number(node['dev'])}"
    head = f"{placed.lead}{MARKS[node['status']]} {_short_id(node['id'])} [{label}] "
    lines = [_fit(head, node["hypothesis"], width)]
    stem = "│" if has_children else " "
    for name in ("reason", "insight"):
        if node[name]:
            lines.append(_fit(f"{placed.indent}{stem}   {name}: ", node[name], width))
    return lines


def _fit(head: str, text: str, width: int) -> str:
    room = max(width - len(head), MIN_TEXT_WIDTH)
    return head + one_line(text, room)


def _short_id(node_id: str) -> str:
    if len(node_id) <= MAX_ID:
        return node_id
    return f"{node_id[:ID_END]}…{node_id[-ID_END:]}"
