"""A researcher's finding as every view shows it. Its words and its sources were written by strangers."""

import re
from typing import Any
from urllib.parse import quote

Json = dict[str, Any]
WEB_ADDRESS = re.compile(r"https?://[\w.:-]+([/?#][!-~]{0,300})?", re.ASCII)


def cited(finding: Json) -> Json:
    """The finding with a title, how far to trust it, and a link for each source that is a plain web address."""
    titles = {"prior": "Prior work", "novelty": f"Novelty of node {finding['node']}"}
    trust = f"Confidence {finding['confidence']:.0%}."
    return finding | {
        "title": titles.get(finding["kind"], f"Prior work at a plateau, after attempt {finding['after']:,}"),
        "trust": trust if finding["accepted"] else f"NOT ACCEPTED: the researcher could not confirm this. {trust}",
        "answer": finding["answer"] or "No answer was found.",
        "evidence": [each | {"link": _link(each["source"])} for each in finding["evidence"]],
    }


def _link(source: str) -> str | None:
    return quote(source, safe="%/:?=&#+,") if WEB_ADDRESS.fullmatch(source) else None
