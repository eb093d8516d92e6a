"""What `sapwood apply` prints."""

from sapwood.store.documents import Json
from sapwood.text import count
from sapwood.views.terminal import phrases


def render_applied(receipt: Json) -> str:
    lines = phrases.objection_lines(receipt)
    if receipt["files"]:
        lines.append(f"Changed {count(len(receipt['files']), 'file')}, uncommitted. `git diff` shows how.")
        lines += [f"  {path}" for path in receipt["files"]]
        if claim := phrases.claim(receipt["gain"]):
            lines.append(claim)
        lines += phrases.other_notes(receipt)
    elif receipt["merged"]:
        lines.append("The change is already in place.")
    else:
        lines.append("Nothing merged, so nothing changed.")
    return "\n".join(lines)
