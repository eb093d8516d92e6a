"""What `sapwood show` prints."""

from collections.abc import Iterator

from sapwood.store.documents import Json
from sapwood.text import list_some, number, one_line
from sapwood.views.research import cited
from sapwood.views.terminal import phrases

# The column in which each fact's text begins.
TEXT_COLUMN = 17
MAX_LEFT_OUT = 20


def render_node(detail: Json) -> str:
    lines = phrases.objection_lines(detail)
    lines.append(f"Node {detail['id']}: {detail['status']}")
    for name, text in _facts(detail).items():
        if text:
            lines.append(_row(name, text))
    lines += ["", detail["diff"]]
    return "\n".join(lines).rstrip()


def transcript_lines(conversations: list[Json]) -> Iterator[str]:
    for conversation in conversations:
        yield f"===== {conversation['role']} ====="
        for message in conversation["messages"]:
            yield f"--- {message['role']} ---\n{message['content']}".rstrip()
            for call in message.get("tool_calls", ()):
                yield f"{call['function']['name']}({call['function']['arguments']})"


def _facts(detail: Json) -> dict[str, str | None]:
    plan = {part.replace("_", " "): text for part, text in detail["plan"].items()}
    rounds = [each["failure"] or number(each["dev"]) for each in detail["rounds"]]
    return {
        "hypothesis": detail["hypothesis"],
        **plan,
        "rationale": detail["rationale"],
        "prior": f"{detail['prior']:.2f}" if detail["parent"] else None,
        "dev": _dev_score(detail),
        "rounds": "\n".join(rounds),
        "summary": detail["summary"],
        "insight": detail["insight"],
        "reason": detail["reason"],
        "gate": _gate(detail["gate"]) if detail["gate"] else None,
        "review": detail["review"]["reason"] if detail["review"] else None,
        "novelty": _finding(detail["novelty"]) if detail["novelty"] else None,
        "research": "\n\n".join(_finding(each) for each in detail["prior_work"]),
        "left out": list_some(detail["left_out"], MAX_LEFT_OUT),
        "commit": detail["commit"],
        "spent": phrases.spent(detail["spent"]),
    }


def _row(name: str, text: str) -> str:
    label = f"  {name}".ljust(TEXT_COLUMN)
    margin = " " * TEXT_COLUMN
    return label + text.strip().replace("\n", f"\n{margin}")


def _dev_score(detail: Json) -> str:
    text = number(detail["dev"])
    if detail["gain"] is not None:
        text += f" (gain {detail['gain']:+z.4g})"
    return text


def _gate(evidence: Json) -> str:
    return f"on {evidence['split']}: {evidence['note']}\n{evidence.get('log', '')}"


def _finding(finding: Json) -> str:
    shown = cited(finding)
    lines = [shown["title"], shown["trust"], shown["answer"]]
    for each in shown["evidence"]:
        lines.append(f'- "{one_line(each["quote"], 500)}" ({one_line(each["source"], 300)})')
    return "\n".join(lines)
