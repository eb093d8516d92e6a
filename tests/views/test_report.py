"""`sapwood report`, as a colleague would open it."""

import re
import shutil
from contextlib import closing
from pathlib import Path

import pytest
from markdown_it import MarkdownIt
from playwright.sync_api import expect

import sapwood
from sapwood.store.record import Record
from sapwood.store.runs import Runs, owning
from sapwood.views.report import page as pages
from sapwood.views.report.diff import MAX_DIFF_LINES, highlighted
from sapwood.views.report.story import story
from sapwood.views.web.follower import Follower
from testbed.project import SECRET
from testbed.simulated_run import simulate
from tests.views.samples import MARKUP


def test_the_page_works_offline_and_markup_stays_text(finished, tmp_path, page):
    written = finished.json("report", "-o", tmp_path / "report.html")
    assert (written["left_out"], written["bytes"]) == (0, (tmp_path / "report.html").stat().st_size)
    page.context.set_offline(True)
    page.goto((tmp_path / "report.html").as_uri())
    expect(page.locator(".headline")).to_have_text("+8 score")
    for place in ("h1", "#change .added", "#panel .added", "#panel .plan", "#lost", "#untried", "#tree", "#acts"):
        expect(page.locator(place)).to_contain_text(MARKUP)
    assert (page.locator("img").count(), page.evaluate("window.obeyed")) == (0, None)

    def background():
        return page.evaluate("getComputedStyle(document.body).backgroundColor")

    light = background()
    page.emulate_media(color_scheme="dark")
    assert background() != light
    page.locator("#theme").click()
    assert background() == light
    page.set_viewport_size({"width": 360, "height": 700})
    expect(page.locator("#curve svg")).to_have_attribute("width", re.compile(r"^3\d\d$"))
    assert page.evaluate("document.documentElement.scrollWidth") == 360


@pytest.mark.quick
def test_markdown_leads_with_the_answer_and_markup_stays_text(finished, tmp_path):
    finished.cli("report", "-o", tmp_path / "report.md")
    text = (tmp_path / "report.md").read_text()
    assert text.split("\n\n")[1] == (
        "**Gain: +8 score on the held-out test split. The figure is exact, with no interval: the evaluator never "
        "varied and gives no items, so it holds for that seed and data alone.**"
    )
    assert "| `5` Idea 5 | +6 | none | 75% |" in text
    assert "Ideas: 6 → Tried: 5 → Better on dev: 3 → Merged: 2" in text
    assert all(note in text for note in finished.json("status")["notes"])
    blocks = MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(text)
    inline = [token for block in blocks for token in block.children or ()]
    assert not {token.type for token in inline} & {"html_inline", "link_open", "image"}
    prose = "".join(token.content for token in inline)
    assert f"Try {MARKUP}" in prose.replace("\u2060", "")
    assert not re.search(r"@name|#1|www\.", prose)
    assert [MARKUP in block.content for block in blocks if block.type == "fence"] == [True]


@pytest.mark.parametrize("name", ["report.html", "report.md"])
def test_no_held_out_output_is_sent_on(finished, tmp_path, name):
    root = shutil.copytree(finished.root, tmp_path / "copy")
    with closing(Record(Runs(root).find(None))) as record:
        warning = f"The best commit failed when measured afresh, so no gain is claimed. It printed {SECRET}."
        record.add_event(
            "measured", {"split": "test", "gain": None, "baseline": None, "best": None, "warning": warning}
        )
        record.add_event("ended", {"state": "failed", "stop_reason": "error", "error": f"No score.\n{SECRET}"})
        record.commit()
    assert SECRET in sapwood.show("4", repo=root)["gate"]["log"]
    sapwood.report(tmp_path / name, repo=root)
    text = (tmp_path / name).read_text()
    assert SECRET not in text
    assert "so no gain is claimed." in text


@pytest.mark.parametrize(("name", "fix"), [("report.pdf", "report.html"), ("nowhere/report.md", "folder that exists")])
def test_a_bad_file_name_is_refused(finished, tmp_path, name, fix):
    with pytest.raises(sapwood.UsageError, match=fix):
        sapwood.report(tmp_path / name, repo=finished.root)


def test_a_report_is_kept_from_later_agents_unless_the_user_puts_it_in_their_way(finished, tmp_path):
    root = shutil.copytree(finished.root, tmp_path / "copy")
    (root / "report.html").write_text("The user's own.")
    written = sapwood.report(repo=root)
    assert written["path"] == str(Runs(root).find(None) / "report.html")
    assert (root / "report.html").read_text() == "The user's own."


def test_research_is_shown_as_text_and_only_web_addresses_are_links(finished, tmp_path, page):
    root, paper = shutil.copytree(finished.root, tmp_path / "copy"), "https://papers.invalid/abs/1?a=(b)>c"
    sources = [
        paper,
        "javascript:window.obeyed=1",
        "notes/<b>.md",
        "https://papers.invalid/a b",
        "https://a@papers.invalid",
    ]
    found = {"kind": "prior", "node": "0", "after": 0, "question": "Known?", "answer": f"Known {MARKUP}\x1b[2J"}
    found |= {"confidence": 0.9, "accepted": True, "turns": 2, "stop_reason": "accepted"}
    found["evidence"] = [{"source": source, "quote": f"Quoted {MARKUP}"} for source in sources]
    doubtful = found | {"kind": "novelty", "node": "5", "accepted": False, "evidence": found["evidence"][3:]}
    with closing(Record(Runs(root).find(None))) as record:
        for each in (found, doubtful, found | {"kind": "plateau", "after": 5, "answer": "", "evidence": []}):
            record.add_event("researched", each)
        record.commit()
    link = "https://papers.invalid/abs/1?a=%28b%29%3Ec"

    page.goto(Path(sapwood.report(repo=root)["path"]).as_uri())
    for text in (f"Known {MARKUP}", f"Quoted {MARKUP}", *sources[1:], "after attempt 5", "No answer was found"):
        expect(page.locator("#research")).to_contain_text(text)
    expect(page.locator("#panel .warning")).to_contain_text("NOT ACCEPTED")
    assert [each.get_attribute("href") for each in page.locator("a").all()] == [link]
    assert (page.locator("img").count(), page.evaluate("window.obeyed")) == (0, None)

    sapwood.report(tmp_path / "report.md", repo=root)
    blocks = MarkdownIt("commonmark").enable("table").parse(text := (tmp_path / "report.md").read_text())
    inline = [token for block in blocks for token in block.children or ()]
    assert [token.attrs for token in inline if token.type in ("html_inline", "link_open", "image")] == [{"href": link}]
    assert (text.count("NOT ACCEPTED"), text.count("://"), "\x1b" in text) == (1, 1, False)

    assert sapwood.show("best", repo=root)["novelty"] == doubtful
    assert sapwood.status(repo=root)["research"][0] == found
    prior, novelty = (finished.cli("show", node, cwd=root).stdout for node in ("0", "5"))
    assert (paper in prior, "NOT ACCEPTED" in prior, "\x1b" in prior) == (True, False, False)
    assert "NOT ACCEPTED" in novelty


def test_a_large_report_keeps_to_its_budget_and_says_so(tmp_path, page, monkeypatch):
    simulate(tmp_path, 400)
    monkeypatch.setattr(pages, "MAX_PANEL_BYTES", 400_000)
    written = sapwood.report(tmp_path / "report.html", repo=tmp_path)
    assert 300 < written["left_out"] < 390
    assert written["bytes"] < 1_400_000
    assert sapwood.report(tmp_path / "report.md", repo=tmp_path)["bytes"] < 65_536
    page.goto((tmp_path / "report.html").as_uri())
    expect(page.locator("#foot")).to_contain_text(f"{written['left_out']} of the nodes are not in full")
    expect(page.locator("#panel:has(.badge.merged) .transcript")).to_have_count(1)
    assert page.locator("#tree .node").count() < 100
    middling = sorted(sapwood.status(repo=tmp_path)["nodes"], key=lambda node: node["dev"])[200]["id"]
    page.locator("#search").fill(middling)
    page.keyboard.press("Enter")
    expect(page.locator("#tree .chosen")).to_have_attribute("data-id", middling)
    expect(page.locator("#panel")).to_contain_text("left out")


def test_following_a_live_run_folds_each_event_once(tmp_path):
    folder, runs = simulate(tmp_path, 20), Runs(tmp_path)
    follower = Follower(runs, folder)
    with owning(folder), closing(Record(folder)) as record:
        with follower.caught_up() as before:
            pass
        record.add_event("proposed", {"parent": "0", "hypothesis": "New", "prior": 0.5, "plan": {}, "rationale": ""})
        record.commit()
        for _ in range(2):
            with follower.caught_up() as after, closing((afresh := runs.open()).record):
                assert after.state is before.state
                assert story(after) == story(afresh)


def test_a_diff_keeps_odd_paths_and_lines_and_has_a_limit():
    head = 'diff --git "a/a b\\t.py" "b/a b\\t.py"\nindex 1..2\n--- a\n+++ b\n@@ -7,2 +7,2 @@\n'
    (file,) = highlighted(head + "--- x\n+if \u202e1:\n\\ No newline at end of file\n")["files"]
    assert file["path"] == "a b\\t.py"
    rows = [(sign, number, "".join(text for _, text in spans)) for sign, number, spans in file["rows"][1:]]
    assert rows == [("-", None, "-- x"), ("+", 7, "if \ufffd1:"), ("@", None, "\\ No newline at end of file")]
    assert highlighted(head + "+x\n" * MAX_DIFF_LINES)["cut"] == 5
