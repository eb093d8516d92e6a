"""What release 0.1 stored opens to today's typed state. The sentences here are that release's, and never change."""

import pytest

from sapwood.execution.evaluation.reading import Reading
from sapwood.failure import Cause, Failure, withheld
from sapwood.models.capabilities import Capabilities
from sapwood.store.released import tells_of_refused_write
from tests.store.support import measured, stored_run

pytestmark = pytest.mark.quick

MODEL = "openai:small at http://localhost:8000/v1"
FORGED = "The dev command failed: it printed score more than once, where the baseline did so once, so it may be forged."
MEDDLED = "The dev command failed: it changed data.csv as it ran, which the baseline's did not."
FORBIDDEN = "It changed what it may not: eval.py is protected."
CRASHED = "The dev command failed: it exited with code 1."
TEST_FAILED = "The test command failed: it exited with code 1."
ATTEMPT_BEGUN = [
    ("proposed", {"parent": "0", "hypothesis": "Try it", "prior": 0.5, "plan": {}, "rationale": ""}),
    ("dispatched", {"node": "1", "seed": 7, "base": "trunk"}),
    ("started", {"node": "1", "start": "c0", "start_dev": 1.0, "stacked": False}),
]


def scored_round(commit=None, dev=None, failure=None):
    return "round", {"node": "1", "commit": commit, "dev": dev, "failure": failure, "left_out": []}


def handed_in(commit=None, dev=None, reason=None):
    words = {"summary": "Done.", "insight": "", "left_out": []}
    return "handed_in", {"node": "1", "commit": commit, "dev": dev, "reason": reason, **words}


def steered(action, node=None, text=None, **budget):
    return "steered", {"request": action, "action": action, "node": node, "text": text, "budget": budget}


def ended(error):
    return "ended", {"state": "failed", "stop_reason": "error", "error": error}


@pytest.mark.parametrize(
    ("fact", "capabilities"),
    [
        ("calls tools", Capabilities(calls_tools=True)),
        ("cannot call tools", Capabilities(calls_tools=False)),
        ("takes no JSON schema", Capabilities(takes_json_schema=False)),
        ("takes 12000 characters", Capabilities(context_characters=12000)),
    ],
)
def test_a_learned_fact_is_a_capability(tmp_path, fact, capabilities):
    with stored_run(tmp_path, ("learned", {"fact": f"{MODEL} {fact}"})) as run:
        assert run.state.capabilities == {MODEL: capabilities}


def test_facts_add_up_for_each_model(tmp_path):
    facts = ["a calls tools", "a takes 900 characters", "b takes no JSON schema", "a takes 600 characters"]
    with stored_run(tmp_path, *[("learned", {"fact": fact}) for fact in facts]) as run:
        assert run.state.capabilities == {
            "a": Capabilities(calls_tools=True, context_characters=600),
            "b": Capabilities(takes_json_schema=False),
        }


@pytest.mark.parametrize(
    ("failure", "cause"),
    [
        (f"{FORGED} Its last line: score: 9", Cause.FORGED),
        (MEDDLED, Cause.FORGED),
        (FORBIDDEN, Cause.FORBIDDEN_CHANGE),
        (CRASHED, Cause.OTHER),
    ],
)
def test_a_failed_round_has_its_cause(tmp_path, failure, cause):
    with stored_run(tmp_path, *ATTEMPT_BEGUN, scored_round(failure=failure)) as run:
        assert run.state.attempts["1"].causes == (cause,)
        assert run.state.tree["1"].rounds[0].failure == failure


def test_a_forbidden_change_that_ended_an_attempt_has_its_cause(tmp_path):
    judged = ("judged", {"node": "1", "status": "failed", "cost": 0.2})
    with stored_run(tmp_path, *ATTEMPT_BEGUN, handed_in(reason=FORBIDDEN), judged) as run:
        assert run.state.attempts["1"].causes == (Cause.FORBIDDEN_CHANGE,)
        assert (run.state.tree["1"].status, run.state.tree["1"].reason) == ("failed", FORBIDDEN)


def test_a_refused_write_is_found_in_a_transcript():
    assert tells_of_refused_write("Error: eval.py is protected, so it can be read but not changed.")
    assert not tells_of_refused_write("Error: there is no file notes.md.")


def test_a_finding_is_the_whole_event(tmp_path):
    finding = {
        "kind": "prior",
        "node": "0",
        "after": 0,
        "question": "Is it known?",
        "answer": "Yes.",
        "confidence": 0.9,
        "accepted": True,
        "evidence": [{"source": "notes.md", "quote": "It is known."}],
        "turns": 2,
        "stop_reason": "accepted",
    }
    with stored_run(tmp_path, ("researched", finding)) as run:
        assert run.state.research == [finding]
        assert run.state.tree.prior_work == [finding]


@pytest.mark.parametrize(
    ("ours", "command"),
    [
        ("The best commit failed when measured afresh, so no gain is claimed.", "test"),
        ("The final command fails on the baseline too, so it was not used.", "final"),
        ("The best commit failed when measured afresh, so no gain is claimed.", "dev"),
    ],
)
def test_a_measured_warning_is_split_from_the_failure_that_it_quotes(tmp_path, ours, command):
    quoted = f"The {command} command failed: its score was 'row 7. label 3', which is no number."
    with stored_run(tmp_path, measured(f"{ours} {quoted}")) as run:
        assert run.state.result.warning == ours
        assert run.state.result.failure == Failure(quoted, command=command)


@pytest.mark.parametrize(
    ("stored", "verdict", "bounds"),
    [
        ((1.0, 0.5, 1.5, 3), "proved", (0.5, 1.5)),
        ((1.0, -0.5, 2.5, 3), "likely", (-0.5, 2.5)),
        ((1.0, 1.0, 1.0, 2), "exact", (None, None)),
        ((0.0, 0.0, 0.0, 0), "none", (0.0, 0.0)),
        ((-1.0, -2.5, 0.5, 3), "worse", (-2.5, 0.5)),
        ((-1.0, -1.0, -1.0, 2), "worse", (None, None)),
    ],
)
def test_a_gain_gets_a_verdict_and_loses_an_interval_of_no_width(tmp_path, stored, verdict, bounds):
    gain = dict(zip(("value", "low", "high", "repeats"), stored, strict=True))
    with stored_run(tmp_path, measured(None, gain=gain)) as run:
        assert run.state.result.gain == gain | {"verdict": verdict, "low": bounds[0], "high": bounds[1]}


def test_a_measurement_without_a_warning_has_no_failure(tmp_path):
    with stored_run(tmp_path, measured(None)) as run:
        assert (run.state.result.warning, run.state.result.failure) == (None, None)


def test_an_error_that_quotes_the_test_command_is_screened(tmp_path):
    error = f"The trunk failed. {TEST_FAILED}\nrow 7\nlabel 3"
    with stored_run(tmp_path, ended(error)) as run:
        assert run.state.error == error
        assert run.state.screened_error == f"The trunk failed. {withheld('test')}"


@pytest.mark.parametrize("error", [f"The trunk failed. {CRASHED}\nrow 7", "The disk is full.", None])
def test_any_other_error_is_passed_on_whole(tmp_path, error):
    with stored_run(tmp_path, ended(error)) as run:
        assert run.state.screened_error == error


@pytest.mark.parametrize(
    ("text", "failure"),
    [
        (TEST_FAILED, Failure(TEST_FAILED, Cause.OTHER, "test")),
        (FORGED, Failure(FORGED, Cause.FORGED, "dev")),
        (None, None),
    ],
)
def test_a_reading_has_its_cause_and_command(tmp_path, text, failure):
    form = {"channel": "named", "once": True, "unit": "", "qualified": False}
    reading = {
        "score": None if text else 2.0,
        "failure": text,
        "items": None,
        "metrics": {},
        "feedback": "",
        "log": "row 7",
        "seconds": 0.1,
        "tokens": 0,
        "usd": 0.0,
        "habits": {"form": form, "touched": [], "outputs": [], "grades_with_hidden": False},
    }
    with stored_run(tmp_path) as run:
        run.record.add_measurement("1", "t1", "test", 7, reading)
        opened = Reading.from_json(run.record.measurement("t1", "test", 7))
    assert (opened.score, opened.failure) == (reading["score"], failure)


def test_the_events_that_need_no_upgrade_open_as_they_are(tmp_path):
    gain = {"value": 1.0, "low": 0.5, "high": 1.5, "repeats": 3}
    evidence = {"split": "test", "merge": True, "gain": gain, "note": "", "scores": {"trunk": [1], "candidate": [2]}}
    merge = {"commit": "c2", "dev": 2.5, "candidate_tree": "t2", "start": "c0", "start_dev": 1.0}
    events = [
        ("awaiting", {"node": "1", "what": "merge"}),
        ("reported", {"node": "1", "commit": "c1", "summary": "Done.", "insight": ""}),
        scored_round("c1", 2.0),
        handed_in("c1", 2.0),
        ("gated", {"node": "1", "evidence": evidence}),
        ("reviewed", {"node": "1", "review": {"approved": True, "reason": "Sound.", "tree": "t2"}}),
        steered("approve", node="1"),
        ("judged", {"node": "1", "status": "merged", "cost": 0.2, **merge}),
        ("rebranched", {"branch": "sapwood-next"}),
        ("reflected", {"nodes": ["1"], "insights": {"1": "It pays."}}),
        ("proposed", {"parent": "1", "hypothesis": "More", "prior": 0.5, "plan": {}, "rationale": ""}),
        ("pruned", {"node": "1.1", "reason": "The user vetoed it."}),
        ("exhausted", {"node": "0"}),
        steered("budget", text="attempts 9", attempts=9),
        ("measured", {"split": "test", "gain": gain, "baseline": 1.0, "best": 2.0, "warning": None}),
        ("ended", {"state": "finished", "stop_reason": "exhausted", "error": None}),
    ]
    with stored_run(tmp_path, *ATTEMPT_BEGUN, *events) as run:
        state = run.state
    assert (state.state, state.trunk, state.trunk_git_tree, state.branch) == ("finished", "c2", "t2", "sapwood-next")
    assert (state.tree["1"].insight, state.tree["1.1"].status) == ("It pays.", "pruned")
    assert (state.result.gain, state.ledger.limits.attempts) == (gain | {"verdict": "proved"}, 9)
    assert state.attempts["1"].causes == ()
    assert state.steering.allows_merge("1", "t2")
