"""A researcher's finding as every view shows it. Its words and its sources were written by strangers."""

import re
from typing import Any
from urllib.parse import quote

Json = dict[str, Any]
WEB_ADDRESS = re.compile(r"https?://[\w.:-]+([/?#][!-~]{0,300})?", re.ASCII)


def cited(finding: Json) -> Json:
    """The finding with a title, how far to trust it, and a link for each source that is a plain web address."""
    evidence = [item | {"link": _link(item["source"])} for item in finding["evidence"]]
    return finding | {
        "title": _title(finding),
        "trust": _trust(finding),
        "answer": finding["answer"] or "No answer was found.",
        "evidence": evidence,
    }


def _title(finding: Json) -> str:
    if finding["kind"] == "prior":
        return "Prior work"
    if finding["kind"] == "novelty":
        return f"Novelty of node {finding['node']}"
    return f"Prior work at a plateau, after attempt {finding['after']:,}"


def _trust(finding: Json) -> str:
    confidence = f"Confidence {finding['confidence']:.0%}."
    if finding["accepted"]:
        return confidence
    return f"NOT ACCEPTED: the researcher could not confirm this. {confidence}"


def _link(source: str) -> str | None:
    if not WEB_ADDRESS.fullmatch(source):
        return None
    # Quotes and brackets are escaped, so that an address can't break out of the markup around it.
    return quote(source, safe="%/:?=&#+,")
