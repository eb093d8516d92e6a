"""The two loops, with a scripted model."""

import time

import pytest

import sapwood
from sapwood.agents.research.passages import Passage, find_quote
from testbed.project import Project
from testbed.research import briefs, in_order, step, verdict
from testbed.server import Reply, Server, error

QUESTION = "Which rack houses the cluster of Heron?"
RUNS_ON, HOUSED, PORT = "Heron runs on the Basalt cluster.", "Basalt is in bay 412 upstairs.", "Heron uses port 80."
WIKI = {"wiki/heron.md": f"{RUNS_ON}\n{PORT}\n", "wiki/b.md": f"{HOUSED}\n"}


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path, WIKI)


def ask(project, *replies, question=QUESTION, **settings):
    with Server(replies[0] if callable(replies[0]) else in_order(*replies)) as server:
        found = sapwood.ask(question, "wiki", repo=project.root, model="m", base_url=f"{server.url}/v1", **settings)
    assert found["spent"]["tokens"] >= server.tokens
    return found, briefs(server)


def test_the_command_searches_and_an_answer_with_evidence_is_accepted(project):
    replies = (
        step("search", quotes=[RUNS_ON], query="Basalt bay"),
        step(answer="412", quotes=[HOUSED]),
        verdict("accept"),
    )
    with Server(in_order(*replies * 2)) as server:
        found = project.json("ask", QUESTION, "--source", "wiki", *server.flags)
        assert found["spent"]["tokens"] == server.tokens
        printed = project.cli("ask", QUESTION, "--source", "wiki", *server.flags).stdout
    assert (found["answer"], found["confidence"], found["accepted"], found["turns"]) == ("412", 0.9, True, 3)
    assert found["evidence"] == [
        {"source": "wiki/heron.md", "quote": RUNS_ON[:-1]},
        {"source": "wiki/b.md", "quote": HOUSED[:-1]},
    ]
    assert HOUSED not in briefs(server)[0] and HOUSED in briefs(server)[1]
    assert printed.startswith("412\n") and "wiki/b.md" in printed and "Accepted" in printed


def test_revise_keeps_the_evidence_and_says_what_to_check(project):
    found, sent = ask(
        project,
        step(answer="Basalt", quotes=[RUNS_ON]),
        verdict("revise", keep="It is on Basalt.", check="Find the bay.", query="bay"),
        step(answer="412", quotes=[HOUSED]),
        verdict("accept"),
    )
    assert all(text in sent[2] for text in ("It is on Basalt.", "Find the bay.", RUNS_ON[:-1], HOUSED))
    assert (found["answer"], found["accepted"], len(found["evidence"])) == ("412", True, 2)


def test_restart_forgets_the_notes_and_the_evidence(project):
    found, sent = ask(
        project,
        step(answer="80", quotes=[PORT], notes="A wrong lead.", confidence=1),
        verdict("restart", check="Ports are beside the point.", query="bay"),
        step(answer="412", quotes=[HOUSED], confidence=0.3),
        turns=3,
    )
    assert "A wrong lead." not in sent[2] and "port 80" not in sent[2] and "beside the point" in sent[2]
    assert (found["answer"], found["accepted"], found["stop_reason"]) == ("412", False, "turns")
    assert [each["source"] for each in found["evidence"]] == ["wiki/b.md"]


def test_an_invented_quotation_is_dropped_and_no_evidence_is_never_accepted(project):
    # The second is in the folder, but no search has fetched it.
    replies = (step(answer="7", quotes=["Heron is housed in rack 7.", HOUSED], confidence=1), verdict("accept"))
    with Server(in_order(*replies * 2)) as server:
        found = project.json("ask", QUESTION, "--source", "wiki", "--turns", 4, *server.flags)
    assert (found["answer"], found["accepted"], found["evidence"], found["confidence"]) == ("7", False, [], 0)
    assert "quote a passage" in briefs(server)[2]


def test_a_doubtful_answer_is_sent_back_and_the_best_one_stands(project):
    replies = (
        step(answer="Basalt", quotes=[RUNS_ON], confidence=0.4),
        verdict("accept"),
        step(answer="?", confidence=0),
    )
    found, _ = ask(project, *replies, turns=3)
    assert (found["answer"], found["confidence"], found["accepted"]) == ("Basalt", 0.4, False)


def test_after_a_misquotation_the_passages_are_still_there(project):
    wrong, right = step(answer="80", quotes=["Heron is using port 80."]), step(answer="80", quotes=[PORT])
    found, sent = ask(project, wrong, verdict("accept"), right, verdict("accept"))
    assert found["accepted"] and PORT in sent[2] and all("Dropped" in text for text in sent[1:3])


def test_an_invented_quotation_cannot_ride_on_earlier_evidence(project):
    replies = (step("more", quotes=[PORT]), step(answer="7", quotes=["Heron is in rack 7."]), verdict("accept"))
    found, _ = ask(project, *replies, turns=3)
    assert (found["accepted"], found["confidence"]) == (False, 0)


def test_a_corrected_answer_replaces_a_surer_one_and_outlives_an_outage(project):
    replies = (step(answer="Basalt", quotes=[RUNS_ON], confidence=1), verdict("revise", quotes=[]))
    found, _ = ask(project, *replies, step(answer="80", quotes=[PORT], confidence=0.6), error(401))
    assert (found["answer"], found["stop_reason"], found["accepted"]) == ("80", "error", False)
    assert [each["quote"] for each in found["evidence"]] == [PORT[:-1]]


def test_an_empty_result_is_told_to_the_model(project):
    found, sent = ask(project, step("search", query='" OR * NEAR( ^'), step(), question="Zebras?", turns=2)
    assert all("Nothing was found" in text for text in sent)
    assert (found["answer"], found["accepted"], found["evidence"]) == ("", False, [])


def test_paging_and_reading_stay_bounded(project):
    long = (
        "".join(f"Heron chapter {number}. {'Filler words. ' * 45}\n\n" for number in range(60)) + "A zebra ends it all."
    )
    project.write({"wiki/long.md": long})
    rambling = {"notes": "Note. " * 5000}
    replies = [step("more", **rambling)] * 3 + [step("read", passage=1, query="zebra"), step("more"), step("more")]
    _, sent = ask(project, *replies, turns=6)
    chapters = [{text for text in brief.splitlines() if text.startswith("Heron chapter")} for brief in sent]
    assert sum(map(len, chapters[:4])) == len(set().union(*chapters[:4])) > 24
    assert "A zebra ends" in sent[4] and not chapters[4] & chapters[5]
    assert max(map(len, sent)) < 9000


@pytest.mark.parametrize(("limit", "value"), [("tokens", 2500), ("time", 5)])
def test_other_budgets_end_with_the_best_answer(project, limit, value):
    def script(request):
        time.sleep(0.1)
        return verdict("revise") if "You check" in request.raw else step("search", "Basalt", [RUNS_ON], query="Heron")

    found, _ = ask(project, script, turns=1000, **{limit: value})
    assert (found["answer"], found["accepted"], found["stop_reason"]) == ("Basalt", False, limit)
    assert limit == "time" or found["spent"]["tokens"] <= value


def without_tools(*answers):
    left = iter(answers)
    return lambda request: error(400, "It does not support tools") if "tools" in request.body else Reply(next(left))


def test_code_quotes_and_judges_for_a_model_without_tools(project):
    project.write({"wiki/c.md": "Rack 9 houses the Granite cluster.", "wiki/b.md": "Basalt is housed in rack 412."})
    found, _ = ask(project, without_tools("It is rack 9.", "It is rack 412."), turns=4)
    assert (found["answer"], found["accepted"], found["turns"]) == ("It is rack 412.", True, 2)
    assert [each["source"] for each in found["evidence"]] == ["wiki/heron.md", "wiki/b.md"]
    found, _ = ask(project, without_tools(*["It is rack 7."] * 4), turns=4)
    assert (found["answer"], found["accepted"], found["confidence"]) == ("It is rack 7.", False, 0)


def test_a_summary_is_cited_but_not_accepted_nor_is_a_sentence_beside_the_question(project):
    first, second = "Storks build wide nests on tall old chimneys", "Young storks leave their nests after nine weeks"
    project.write({"wiki/c.md": f"{first}. {second}. Why do ibises wade? Ask the keeper on Monday."})
    found, _ = ask(
        project,
        without_tools(f"{first}. {second}. Some herons, egrets and cranes do likewise."),
        question="What of storks?",
        turns=1,
    )
    assert [each["quote"] for each in found["evidence"]] == [first, second] and not found["accepted"]
    assert not ask(project, without_tools("Ask the keeper."), question="Why do ibises wade?", turns=1)[0]["accepted"]


@pytest.mark.parametrize(
    ("question", "right", "wrong"),
    [
        ("Which port does Stork use?", "Port 81.", "Port 443."),
        ("What is the timeout of Stork?", "3.5 seconds", "5.3 seconds"),
        ("In what is Stork written?", "Rust, by the platform team.", "Java, by the platform team."),
    ],
)
def test_code_accepts_only_what_a_sentence_bears_out(project, question, right, wrong):
    facts = "Stork uses port 81. Egret uses port 443. Its timeout is 3.5 seconds."
    project.write({"wiki/c.md": f"{facts} Stork is written in Rust by the platform team."})
    for answer in (right, wrong):
        assert ask(project, without_tools(answer), question=question, turns=1)[0]["accepted"] is (answer == right)


@pytest.mark.parametrize(
    ("quote", "expected"),
    [
        ("the RUN took 300 seconds.", "The run took\n  300 seconds"),
        ('"it\'s "fine" - final"', "It’s “fine” – ﬁnal"),
        ("The run took 30", None),
        ("accuracy was 91", None),
        ("5% on the test set", None),
        ("The run took 301 seconds", None),
        ("The run ... seconds", None),
        ("run", None),
        ("the optimizer can't fail", "The opti-\nmizer can't fail"),
        ("The optimizer can", None),
        ("5 degrees at night", None),
        ("at night, at rate 1e", None),
        ("возможно это сделать", None),
        ("a study of herons", "A Study of Herons"),
    ],
)
def test_a_quotation_is_the_sources_own_words(quote, expected):
    text = "The run took\n  300 seconds. It’s “fine” – ﬁnal. Its accuracy was 91.5% on the test set."
    text += " The opti-\nmizer can't fail at -5 degrees at night, at rate 1e-5. Невозможно это сделать."
    found = find_quote(quote, [Passage("a", text, "A Study of Herons")])
    assert (found and found.text) == expected


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["Why?", "--source", "wiki"], "needs a model"),
        (["Why?", "--model", "local"], "at least one source"),
        (["Why?", "--source", "wikki", "--model", "local"], "no folder or file 'wikki'"),
        ([" ", "--source", "wiki"], "Write a question"),
        (["Why?", "--source", "wiki", "--turns", "0"], "turns"),
        (["Why?", "--source", "data/test", "--model", "local"], "not hidden"),
    ],
)
def test_bad_usage_is_refused(project, arguments, message):
    assert message in project.cli("ask", *arguments, code=2).stderr
