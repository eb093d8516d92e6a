"""Rewording is harmless: what stands out, and what is screened, follows from fields and never from words."""

import json

import pytest

from sapwood.cli.mcp import replies
from sapwood.errors import OutageError, UsageError
from sapwood.failure import Failure, withheld
from sapwood.views import summary as summaries
from sapwood.views.notes import Note
from sapwood.views.report import story as stories
from sapwood.views.terminal.tree import render_tree
from tests.store.support import measured, stored_run

pytestmark = pytest.mark.quick

SECRET = "row 7 has label 3"
# Some are like Sapwood's own warnings and failures, and some are like nothing.
WORDINGS = [
    "Zebras graze.",
    "Two. Sentences\non two lines",
    "NOT SEALED: or so it says.",
    "DO NOT APPLY: or so it says.",
    "The test command failed: or so it says.",
    "The dev command failed: or so it says.",
]
any_wording = pytest.mark.parametrize("words", WORDINGS)


def give_notes(monkeypatch, *notes):
    for view in (summaries, stories, replies):
        monkeypatch.setattr(view, "notes_on", lambda run: list(notes))


@any_wording
@pytest.mark.parametrize("is_warning", [True, False])
def test_a_note_is_a_warning_by_its_field(tmp_path, monkeypatch, words, is_warning):
    give_notes(monkeypatch, Note(words, is_warning=is_warning))
    with stored_run(tmp_path) as run:
        summary = summaries.summary(run)
        story = stories.story(run)
    for document in (summary, story):
        assert document["notes"] == [words]
        assert document["warnings"] == ([words] if is_warning else [])
        assert document["objection"] is None
    assert (words in render_tree(summary, 100)) == is_warning


@any_wording
@pytest.mark.parametrize("command", ["test", "final", "produce", "setup"])
def test_a_held_out_command_s_failure_is_screened(words, command):
    note = Note(words, failure=Failure(f"{words} {SECRET}", command=command))
    assert note.screened == f"{words} {withheld(command)}"
    assert note.in_full == f"{words} {words} {SECRET}"


@any_wording
@pytest.mark.parametrize("command", ["dev", "check", None])
def test_any_other_failure_is_passed_on_whole(words, command):
    note = Note("It failed.", failure=Failure(words, command=command))
    assert note.screened == note.in_full == f"It failed. {words}"


@any_wording
def test_a_stored_failure_reaches_the_user_and_neither_agents_nor_reports(tmp_path, words):
    event = measured(words, failure_text=f"{words} {SECRET}", failed_command="test")
    with stored_run(tmp_path, event) as run:
        assert f"{words} {words} {SECRET}" in summaries.summary(run)["notes"]
        reply = replies.run_status(run)
        story = stories.story(run)
    assert f"{words} {withheld('test')}" in reply["notes"]
    assert words in story["notes"]
    assert SECRET not in json.dumps([reply, story])


def test_a_warning_s_failure_is_in_no_report(tmp_path, monkeypatch):
    give_notes(monkeypatch, Note("Beware.", is_warning=True, failure=Failure(SECRET, command="test")))
    with stored_run(tmp_path) as run:
        story = stories.story(run)
    assert story["warnings"] == ["Beware."]
    assert SECRET not in json.dumps(story)


@any_wording
def test_an_error_is_screened_by_its_field(words):
    assert UsageError(words).screened == words
    assert UsageError(f"{words} {SECRET}", screened="Withheld.").screened == "Withheld."


@any_wording
@pytest.mark.parametrize("keeps_cause", [True, False])
def test_an_error_raised_while_handling_a_screened_one_stays_screened(words, keeps_cause):
    def fail():
        raise OutageError(SECRET, screened="Withheld.")

    def fail_with_python_s_error():
        try:
            fail()
        except OutageError as error:
            raise ValueError(str(error)) from error

    with pytest.raises(UsageError) as raised:
        try:
            fail_with_python_s_error()
        except ValueError as error:
            raise UsageError(f"{words} {error}") from (error if keeps_cause else None)
    assert SECRET in str(raised.value)
    assert raised.value.screened == "Withheld."
