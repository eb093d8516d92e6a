"""Brings what release 0.1 stored up to date, as it is read.

That release kept some facts only inside sentences. The patterns here are its words, which can no longer change, and
today's records do not rely on them: each holds a field or an event that has taken their place.
"""

import re

from sapwood.failure import Cause, withheld
from sapwood.store.documents import Json, StoredCapabilities

FORGED = re.compile(r"so it may be forged|as it ran, which the baseline's did not")
FORBIDDEN = re.compile(r"It changed what it may not")
REFUSED_WRITE = re.compile(r"Error: \S.{0,300} is (protected|hidden|outside files\.edit)\b")
FAILED_COMMAND = re.compile(r"The (dev|check|test|final|produce|setup) command ")
HELD_OUT_OUTPUT = re.compile(r"The (test|final|produce|setup) command .*", re.DOTALL)
CONTEXT_SIZE = re.compile(r"(?P<model>.*) takes (?P<characters>\d+) characters", re.DOTALL)
FACTS: dict[str, StoredCapabilities] = {
    " calls tools": {"calls_tools": True},
    " cannot call tools": {"calls_tools": False},
    " takes no JSON schema": {"takes_json_schema": False},
}


def upgrade_event(name: str, fields: Json) -> Json:
    if name == "round" and "cause" not in fields:
        return fields | {"cause": _cause_in(fields["failure"])}
    if name in ("handed_in", "judged") and "cause" not in fields:
        return fields | {"cause": _cause_in(fields.get("reason"))}
    if name == "learned" and "fact" in fields:
        return _capabilities_in(fields["fact"])
    if name == "researched" and "finding" not in fields:
        return {"finding": fields}
    if name == "measured" and fields["gain"] and "verdict" not in fields["gain"]:
        fields = fields | {"gain": _with_verdict(fields["gain"])}
    if name == "measured" and "failure_text" not in fields and fields["warning"]:
        warning, _, failure = fields["warning"].partition(". ")
        return fields | {"warning": f"{warning}.", "failure_text": failure, "failed_command": _command_in(failure)}
    if name == "ended" and "screened_error" not in fields and fields["error"]:
        screened = HELD_OUT_OUTPUT.sub(lambda found: withheld(found[1]), fields["error"])
        return fields | {"screened_error": screened}
    return fields


def upgrade_reading(fields: Json) -> Json:
    if "cause" in fields:
        return fields
    return fields | {"cause": _cause_in(fields["failure"]), "failed_command": _command_in(fields["failure"])}


def tells_of_refused_write(tool_result: str) -> bool:
    """A transcript was the only trace of what is now a `WriteRefused` event."""
    return bool(REFUSED_WRITE.match(tool_result))


def _with_verdict(gain: Json) -> Json:
    if not gain["repeats"]:
        return gain | {"verdict": "none"}
    if gain["low"] == gain["high"]:
        gain = gain | {"low": None, "high": None}
    if gain["value"] < 0:
        return gain | {"verdict": "worse"}
    if gain["low"] is None:
        return gain | {"verdict": "exact"}
    return gain | {"verdict": "proved" if gain["low"] > 0 else "likely"}


def _cause_in(failure: str | None) -> Cause | None:
    if failure is None:
        return None
    if FORBIDDEN.match(failure):
        return Cause.FORBIDDEN_CHANGE
    if FORGED.search(failure):
        return Cause.FORGED
    return Cause.OTHER


def _command_in(failure: str | None) -> str | None:
    found = FAILED_COMMAND.match(failure or "")
    return found[1] if found else None


def _capabilities_in(fact: str) -> Json:
    if found := CONTEXT_SIZE.fullmatch(fact):
        return {"model": found["model"], "capabilities": {"context_characters": int(found["characters"])}}
    ending = next(ending for ending in FACTS if fact.endswith(ending))
    return {"model": fact.removesuffix(ending), "capabilities": FACTS[ending]}
