"""Each view says what a run may claim, and no more. The runs are written event by event."""

import json
import re

import pytest
from playwright.sync_api import expect

from sapwood.cli.mcp import replies
from sapwood.store import events
from sapwood.views.report.markdown import markdown
from sapwood.views.report.page import html_report
from sapwood.views.report.story import story
from sapwood.views.summary import summary
from sapwood.views.terminal.progress import describe
from sapwood.views.terminal.runs import render_runs
from sapwood.views.terminal.status import render_status
from sapwood.views.terminal.tree import render_tree
from tests.store.support import measured, stored_run


def gain(value, low=None, high=None, repeats=2, **more):
    return {"value": value, "low": low, "high": high, "repeats": repeats, **more}


def attempt(node, at_gate, status="merged"):
    """It gains on dev. Its commit is cNODE, and its git tree tNODE."""
    scores = {"trunk": [1.0], "candidate": [2.0]}
    evidence = {"split": "test", "merge": status == "merged", "gain": at_gate, "note": "Seen.", "scores": scores}
    words = {"summary": "", "insight": "", "reason": None, "left_out": []}
    return [
        ("proposed", {"parent": "0", "hypothesis": "Try it", "prior": 0.5, "plan": {}, "rationale": ""}),
        ("dispatched", {"node": node, "seed": 7, "base": "trunk"}),
        ("started", {"node": node, "start": "c0", "start_dev": 1.0, "stacked": False}),
        ("handed_in", {"node": node, "commit": f"c{node}", "dev": 2.0, **words}),
        ("gated", {"node": node, "evidence": evidence}),
        ("judged", {"node": node, "status": status, "cost": 0.2, "candidate_tree": f"t{node}"}),
    ]


def ending(claimed, stop_reason="attempts"):
    sides = {"baseline": 1.0, "best": 1 + claimed["value"]} if claimed else {}
    ended = ("ended", {"state": "finished", "stop_reason": stop_reason, "error": None})
    return [measured(None, gain=claimed, **sides), ended]


EXACT = gain(3.25, verdict="exact")
UNCHANGED = gain(0.0, 0.0, 0.0, 0, verdict="none")
# The stored gain, its verdict, what every view says of it, and MCP's own verdict.
CLAIMS = [
    (gain(3.25, 1.25, 5.25, verdict="proved"), "proved", "The gain is proved", "gain confirmed"),
    (gain(3.25, -1.25, 7.25, verdict="likely"), "likely", "not proved: its interval includes", "no gain confirmed"),
    (gain(3.25, repeats=1, verdict="likely"), "likely", "not proved: one measurement", "no gain confirmed"),
    (EXACT, "exact", "holds for that seed and data alone", "no gain confirmed"),
    (UNCHANGED, "none", "No change cleared the gate", "no gain confirmed"),
    (gain(-3.25, -7.25, 1.25, verdict="worse"), "worse", "DO NOT APPLY: the result was worse", "worse"),
    (gain(-3.25, repeats=1, verdict="worse"), "worse", "DO NOT APPLY: the result was worse", "worse"),
    (None, "worse", "DO NOT APPLY: the result failed", "worse"),
]


def claiming(root, claimed):
    status = "done" if claimed is UNCHANGED else "merged"
    return stored_run(root, *attempt("1", gain(0.0), status), *ending(claimed))


@pytest.mark.quick
@pytest.mark.parametrize(("claimed", "verdict", "words", "for_mcp"), CLAIMS)
def test_every_text_says_what_may_be_claimed(tmp_path, claimed, verdict, words, for_mcp):
    with claiming(tmp_path, claimed) as run:
        document = summary(run)
        report = markdown(story(run), "")
        replies_given = [replies.run_status(run), replies.listed_run(document)]
    failed = gain(None, repeats=0, verdict="worse")
    assert document["gain"] == (claimed or failed) | {"split": "test"}
    assert bool(document["objection"]) == (verdict == "worse")
    for text in (render_status(document), render_tree(document, 100), report):
        assert words in text
        assert "None" not in text
        assert ("(95% interval" in text) == bool(claimed and claimed["low"])
    assert verdict in render_runs([document]).splitlines()[1].split()
    for reply in replies_given:
        assert (reply["gain"], reply["verdict"]) == ({"verdict": verdict}, for_mcp)
        assert ".25" not in json.dumps({**reply, "spent": None})


def test_the_page_says_what_may_be_claimed(tmp_path, page):
    for number, (claimed, verdict, words, _) in enumerate(CLAIMS):
        root = tmp_path / str(number)
        root.mkdir()
        with claiming(root, claimed) as run:
            (root / "report.html").write_text(html_report(run, lambda *commits: "")[0])
        page.goto((root / "report.html").as_uri())
        expect(page.locator("#answer")).to_contain_text(words)
        expect(page.locator(".headline.merged")).to_have_count(int(verdict == "proved"))
        assert not re.search(r"NaN|undefined|null|Infinity", page.locator("main").inner_html())


@pytest.mark.quick
@pytest.mark.parametrize(
    ("values", "shares"),
    [([3.0, 0.0, -1.0, 1.0], [0.75, 0, 0, 0.25]), ([1.0, -1.0], [1, 0]), ([0.0], [0]), ([-1.0], [0])],
)
def test_a_step_that_shows_no_gain_has_no_share(tmp_path, values, shares):
    merges = [event for node, value in enumerate(values, 1) for event in attempt(str(node), gain(value))]
    with stored_run(tmp_path, *merges) as run:
        assert [step["share"] for step in story(run)["steps"]] == shares


@pytest.mark.quick
@pytest.mark.parametrize(
    ("claimed", "second", "note", "is_warning"),
    [
        (EXACT, 0.0, "Of 2 changes that gained on dev and went on to test, 1 did not gain there.", True),
        (EXACT, 0.5, "Of 2 changes that gained on dev and went on to test, none failed to gain there.", False),
        (CLAIMS[0][0], -1.0, None, False),
    ],
)
def test_an_exact_figure_is_doubted_if_dev_and_test_disagree(tmp_path, claimed, second, note, is_warning):
    with stored_run(tmp_path, *attempt("1", gain(1.0)), *attempt("2", gain(second), "done"), *ending(claimed)) as run:
        document = summary(run)
    found = [each for each in document["notes"] if "gained on dev" in each]
    assert [note in each for each in found] == ([True] if note else [])
    assert document["warnings"] == (found if is_warning else [])
    assert all("SAPWOOD_SEED" in each and "sapwood doctor" in each for each in document["warnings"])


@pytest.mark.quick
def test_failures_and_dropped_steps_are_noted(tmp_path):
    happened = [
        *attempt("1", gain(1.0)),
        *attempt("2", gain(1.0)),
        *attempt("3", gain(1.0), "done"),
        ("failed_by_chance", {"git_tree": "t2", "split": "test", "failures": 1}),
        ("failed_by_chance", {"git_tree": "t3", "split": "dev", "failures": 4}),
        ("unreliable", {"node": "3"}),
        ("dropped", {"node": "1", "commit": "lean", "git_tree": "lean"}),
    ]
    with stored_run(tmp_path, *happened) as run:
        document = summary(run)
    notes = " ".join(document["notes"])
    for words in ("tried again: 5 evaluations.", "at least once: 2.", "than other code: 3.", "as well without: 1."):
        assert words in notes
    assert document["best"]["commit"] == "lean"


@pytest.mark.quick
def test_progress_tells_of_the_first_failure_by_chance_alone(tmp_path):
    with stored_run(tmp_path, *attempt("1", gain(1.0), "done")) as run:
        state = run.state
    lines = []
    for failures in (2, 1, 2):
        event = events.FailedByChance("t1", "test", failures)
        state.apply(0.0, event)
        lines.append(describe(state, event))
    assert "worked when tried again" in lines[0]
    assert lines[1:] == [None, None]
    assert "1 fails more often" in describe(state, events.FoundUnreliable("1"))


@pytest.mark.quick
@pytest.mark.parametrize(
    ("stop_reason", "advice"),
    [
        *[(limit, f"resume --{limit} ") for limit in ("attempts", "tokens", "usd", "time", "evaluations")],
        ("patience", "resume --patience "),
        ("target", "resume --target "),
        ("exhausted", "steer add "),
        ("stopped", "resume`"),
    ],
)
def test_the_advice_names_what_ended_the_run(tmp_path, stop_reason, advice):
    with stored_run(tmp_path, *ending(UNCHANGED, stop_reason)) as run:
        assert f"Next: `sapwood {advice}" in render_status(summary(run))
