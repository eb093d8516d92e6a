"""What several views say of a run, in the same words. Each `run` is a summary, as `--json` prints it."""

from sapwood.store.documents import Json
from sapwood.text import count, duration, list_some

STOP_REASONS = {
    "attempts": "its attempts are used",
    "tokens": "its tokens are used",
    "usd": "its dollars are used",
    "time": "its time is used, less a reserve for measuring the gain",
    "evaluations": "its evaluations are used, less a reserve for measuring the gain",
    "target": "the target is reached",
    "patience": "no recent attempt merged",
    "exhausted": "no idea is left",
    "stopped": "you stopped it",
    "killed": "its process was killed",
}
EXACT = "the evaluator never varied and gives no items, so it holds for that seed and data alone"
MAX_ACTIVITIES = 20
# A smaller sum is given to two significant digits.
SHOW_CENTS_FROM = 0.1


def state_and_reason(run: Json) -> str:
    """As in "finished, as its attempts are used"."""
    reason = STOP_REASONS.get(run["stop_reason"])
    if reason:
        return f"{run['state']}, as {reason}"
    return str(run["state"])


def objection_lines(document: Json) -> list[str]:
    """A view puts these before all else."""
    if document["objection"]:
        return [document["objection"], ""]
    return []


def other_notes(run: Json) -> list[str]:
    """The notes apart from the objection."""
    return [note for note in run["notes"] if note != run["objection"]]


def measured_splits(run: Json) -> list[str]:
    return [split for split in ("dev", "test", "final") if run["baseline"].get(split) is not None]


def awaiting(node: str, kind: str) -> str:
    approve = f"sapwood steer approve {node} {kind}"
    return f"The {kind} of {node} waits for you: `sapwood show {node}`, then `{approve}` or `veto`."


def activities(run: Json) -> list[str]:
    return [describe_activity(activity) for activity in run["activity"][:MAX_ACTIVITIES]]


def describe_activity(activity: Json) -> str:
    what = activity["what"][0].upper() + activity["what"][1:]
    time = duration(activity["seconds"])
    others = list_some(activity["waits_for"], 3) or "its turn"
    if activity["state"] == "waiting":
        return f"{what} has been waiting {time} for {others}."
    if activity["state"] == "held":
        return f"{what} began {time} ago, and is held still for {others}."
    return f"{what} has been running for {time}."


def gain_sentence(run: Json) -> str:
    if _is_loss(run):
        return _loss(run)
    return f"Gain: {_gain(run)}"


def gain_under_heading(run: Json) -> str:
    """For a column that is already headed "Gain". A loss keeps its own label."""
    if _is_loss(run):
        return _loss(run)
    return _gain(run)


def claim(gain: Json | None) -> str | None:
    """What may be said of a gain, without its figures. A loss, or no change, leaves nothing to claim."""
    if not gain:
        return None
    match gain["verdict"]:
        case "likely" | "exact" if gain["value"] == 0:
            return "The final measurement shows neither a gain nor a loss."
        case "proved":
            return "The gain is proved: its interval lies above zero."
        case "likely" if gain["low"] is None:
            return "The gain is likely, but not proved: one measurement gives no interval."
        case "likely":
            return "The gain is likely, but not proved: its interval includes no gain at all."
        case "exact":
            return f"The figure is exact, with no interval: {EXACT}."
    return None


def _is_loss(run: Json) -> bool:
    """A result that failed is worse too, but by no known amount."""
    gain = run["gain"]
    return bool(gain) and gain["verdict"] == "worse" and gain["value"] is not None


def _gain(run: Json) -> str:
    gain = run["gain"]
    if not gain or gain["value"] is None:
        return _why_unmeasured(run)
    if gain["verdict"] == "none":
        return _why_unchanged(run)
    if run["direction"] == "maximize":
        change = f"{gain['value']:+.4g} {run['metric']}"
    else:
        change = f"{run['metric']} lower by {gain['value']:.4g}"
    text = f"{change} on {_where_measured(run)}"
    if gain["low"] is not None:
        text += f" ({_interval(gain)})"
    return f"{text}. {claim(gain)}"


def _why_unmeasured(run: Json) -> str:
    if run["objection"]:
        return "none. The result failed when measured afresh."
    if run["state"] == "finished":
        return "not measured."
    return "measured when the run ends."


def _why_unchanged(run: Json) -> str:
    if any(each["kind"] == "merge" for each in run["awaiting"]):
        return "none yet. A change cleared the gate, and waits for approval."
    return "none. No change cleared the gate."


def _loss(run: Json) -> str:
    gain = run["gain"]
    way = "lower" if run["direction"] == "maximize" else "higher"
    change = f"{run['metric']} {way} by {-gain['value']:.4g}"
    text = f"Loss: {change} on {_where_measured(run)}, a gain of {gain['value']:.4g} ({_interval(gain)})."
    if gain["high"] is not None and gain["high"] >= 0:
        text += " Noise could explain it."
    return text


def _where_measured(run: Json) -> str:
    if run["held_out"]:
        return f"the held-out {run['gain']['split']} split"
    return "dev, not held out"


def _interval(gain: Json) -> str:
    if gain["low"] is not None:
        return f"95% interval {gain['low']:.4g} to {gain['high']:.4g}"
    if gain["repeats"] > 1:
        return "the same in every repeat"
    return "measured once"


def spent(amounts: Json) -> str:
    tokens = count(amounts["tokens"], "token")
    if amounts["cached_tokens"]:
        tokens += f" ({amounts['cached_tokens']:,} cached)"
    parts = [count(amounts["attempts"], "attempt"), tokens]
    if amounts["usd"]:
        parts.append(_dollars(amounts["usd"]))
    parts.append(count(amounts["evaluations"], "evaluation"))
    # A run has a clock. A node has only the time that was spent on it.
    seconds = amounts["seconds"] if "seconds" in amounts else amounts["busy_seconds"]
    parts.append(duration(seconds))
    return ", ".join(parts)


def _dollars(usd: float) -> str:
    if usd >= SHOW_CENTS_FROM:
        return f"${usd:.2f}"
    return f"${usd:.2g}"
