"""`sapwood ui` in real Chromium."""

import json
import re
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from testbed.project import SECRET, Project, Switch, set_value, wait_for, write_solution
from tests.commands.support import bad_on_final
from tests.views.samples import MARKUP


def card(page, node):
    return page.locator(f'#tree [data-id="{node}"]')


def live(project, started, *flags):
    process = started(project, "run", *flags)
    wait_for(lambda: list(project.root.glob(".sapwood/runs/[!.]*/work")))
    return process


def test_the_page_leads_with_the_answer_and_opens_any_node(finished, dashboard, page):
    page.goto(dashboard(finished))
    expect(page.locator(".headline")).to_have_text("+8 score")
    expect(page.locator("#answer")).to_contain_text("Gain on the held-out test split")
    expect(page.locator(".sure")).to_contain_text("holds for that seed and data alone")
    assert page.locator(".notes li").all_inner_texts() == finished.json("status")["notes"]
    assert page.locator(".share").all_inner_texts() == ["25%", "75%"]
    assert page.locator("#outlook .bars").inner_text().split() == [
        "Ideas",
        "6",
        "Tried",
        "5",
        "Better",
        "on",
        "dev",
        "3",
        "Merged",
        "2",
    ]
    assert page.locator("#outlook dd").all_inner_texts() == ["2", "+4"]
    assert page.locator("#lost .id").all_inner_texts() == ["4", "2", "3"]
    outcomes = [card(page, node).get_attribute("class").split()[1] for node in range(7)]
    assert outcomes == ["baseline", "merged", "refuted", "failed", "better", "merged", "pending"]
    expect(page.locator("#steering")).to_be_hidden()

    card(page, 1).click()
    panel = page.locator("#panel")
    expect(panel.locator(".claim")).to_have_text("Idea 1")
    expect(panel.locator(".removed code")).to_have_text("VALUE = 1")
    expect(panel.locator(".added .number")).to_have_text("3")
    assert set(panel.locator(".trial .dot.better title").all_text_contents()) == {"1,003.13"}
    expect(panel.locator(".plot.gain")).to_have_count(0)
    expect(panel.locator(".rounds .dot")).to_have_count(2)
    expect(panel).to_contain_text("1,000 tokens")
    panel.locator(".transcript summary").first.click()
    expect(panel.locator(".message").first).to_contain_text("Idea 1")
    card(page, 4).click()
    expect(panel).to_contain_text("The candidate failed there")
    assert SECRET not in page.content()

    page.get_by_role("button", name="tokens").click()
    expect(page.locator("#curve .tick").filter(has_text="5K")).to_have_count(1)
    page.locator("#runs summary").click()
    expect(page.locator("#listed tbody tr")).to_contain_text("+8 score on the held-out test split")
    expect(page.locator("#curves .line")).to_have_count(1)


def test_the_tree_by_keyboard_with_search_folding_and_replay(finished, dashboard, page):
    page.goto(dashboard(finished))
    chosen = page.locator("#panel h2")
    expect(chosen).to_have_text("Node 5")
    page.keyboard.press("/")
    page.keyboard.type("syntaxerror")
    expect(page.locator("#tree .node:not(.faded)")).to_have_count(1)
    page.keyboard.press("Enter")
    expect(chosen).to_have_text("Node 3")
    for key, title in (("ArrowUp", "Node 2"), ("ArrowLeft", "The root")):
        page.locator("#tree").press(key)
        expect(chosen).to_have_text(title)
    for nodes in (1, 7):
        page.keyboard.press("Space")
        expect(page.locator("#tree .node")).to_have_count(nodes)
    before = card(page, 0).bounding_box()
    page.keyboard.press("-")
    assert card(page, 0).bounding_box()["width"] < 0.8 * before["width"]
    before, box = card(page, 0).bounding_box(), page.locator("#tree").bounding_box()
    page.mouse.move(box["x"] + 5, box["y"] + box["height"] / 2)
    page.mouse.down()
    page.mouse.move(box["x"] + 45, box["y"] + box["height"] / 2)
    page.mouse.up()
    assert card(page, 0).bounding_box()["x"] == pytest.approx(before["x"] + 40, abs=1)
    page.locator("#moment").fill("2")
    expect(card(page, 1)).to_have_class(re.compile("merged"))
    expect(card(page, 5)).to_have_class(re.compile("pending"))
    page.get_by_role("button", name="Replay").click()
    expect(card(page, 5)).to_have_class(re.compile("merged"))


def test_a_live_run_updates_is_steered_and_is_seen_to_die(tmp_path, started, dashboard, page):
    project = Project(tmp_path, ideas=[set_value(4), set_value(6)])
    process = live(project, started, "--approve", "merges")
    page.goto(dashboard(project))
    expect(page.locator("#now")).to_contain_text("merge waits for you")
    expect(page.locator(".headline")).to_have_text("No gain yet")
    page.locator("#now").get_by_role("button", name="Approve").click()
    expect(page.locator(".headline")).to_have_text("+3 score")
    expect(page.locator("#answer h2")).to_have_text("So far, on dev, not held out")
    expect(page.locator("#now")).to_contain_text("merge waits for you2")

    page.get_by_role("button", name="Pause").click()
    expect(page.locator("#run .badge")).to_have_text("paused")
    page.locator("#say input").fill(MARKUP)
    page.get_by_role("button", name="Add hypothesis").click()
    card(page, 3).click()
    expect(page.locator("#panel .claim")).to_have_text(MARKUP)
    assert (page.locator("img").count(), page.evaluate("window.obeyed")) == (0, None)
    page.locator("#panel").get_by_role("button", name="Veto").click()
    expect(card(page, 3)).to_have_class(re.compile("pruned"))
    for total, seen in (("many", "#toast:has-text('attempts')"), ("7", ".budget:has-text('of 7 attempts')")):
        page.locator("#budget input").fill(total)
        page.keyboard.press("Enter")
        expect(page.locator(seen)).to_be_visible()
    acts = [(act["action"], act["node"]) for act in project.json("status")["steering"]]
    assert acts == [("approve", "1"), ("pause", None), ("add", "3"), ("veto", "3"), ("budget", None)]
    expect(page.locator("#acts li")).to_have_count(5)

    process.kill()
    expect(page.locator("#run")).to_contain_text("its process was killed")
    expect(page.locator(".alarm")).to_contain_text("The run was interrupted. sapwood resume")
    expect(page.locator("#steering")).to_be_hidden()
    started(project, "resume")
    expect(page.locator("#run .badge")).to_have_text("running")


def test_a_trial_is_followed_a_node_is_retried_and_evaluations_are_limited(tmp_path, started, dashboard, page):
    switch = Switch(tmp_path)
    # On test it waits for the switch, and then loses.
    code = f"""import os, sys
VALUE = 4
if sys.argv[1] == 'test':
    os.system("{switch.wait()}")
    VALUE = 0"""
    project = Project(tmp_path, ideas=[write_solution(code), switch.wait("end")], sandbox=switch.sandbox)
    live(project, started, "--evaluations", 50)
    page.goto(dashboard(project))
    expect(page.locator("#now")).to_contain_text(re.compile(r"at the gate, [1-9] evaluations? so far"))
    expect(page.locator(".budget")).to_contain_text("of 50 evaluations")
    page.locator("#budget select").select_option("evaluations")
    page.locator("#budget input").fill("60")
    page.keyboard.press("Enter")
    expect(page.locator(".budget")).to_contain_text("of 60 evaluations")
    retry = page.locator("#panel").get_by_role("button", name="Measure again")
    card(page, 1).click()
    expect(page.locator("#panel h2")).to_have_text("Node 1")
    expect(retry).to_have_count(0)
    switch.set()
    retry.click()
    expect(page.locator("#acts")).to_contain_text("retry 1")


def test_an_empty_run_and_a_failed_one(tmp_path, dashboard, page):
    project = Project(tmp_path, ideas=[], evaluate={"test": None})
    empty = project.run()["run"]
    project.set_task(coordinator={"command": "echo Out of order >&2; exit 7"})
    project.run(code=1)
    page.goto(dashboard(project))
    expect(page.locator(".alarm")).to_contain_text(re.compile("The run failed.*Out of order", re.S))
    page.locator("#runs summary").click()
    page.get_by_role("link", name=empty).click()
    expect(page.locator(".headline")).to_have_text("No gain")
    expect(page.locator("#answer .warning")).to_contain_text("not held out")
    expect(page.locator("#tree .node")).to_have_count(1)
    assert not re.search(r"NaN|undefined|null|Infinity", page.locator("main").inner_html())


def test_only_its_own_page_with_the_token_is_answered(finished, dashboard, page):
    link = urlsplit(dashboard(finished))
    assert link.hostname == "127.0.0.1"
    assert page.goto(f"http://{link.netloc}/").status == 403
    expect(page.locator("body")).to_contain_text("with its token")

    def send(path, body=None, query=link.query, **headers):
        connection = HTTPConnection(link.netloc)
        connection.request("GET" if body is None else "POST", f"{path}?{query}", body, headers)
        with connection.getresponse() as reply:
            return reply.status, reply.read().decode()

    act = json.dumps({"action": "guide", "text": "Be brief."})
    for path, body in (("/", None), ("/story", None), ("/node", None), ("/runs", None), ("/steer", act)):
        for fault in (
            {"query": ""},
            {"query": "token=%C3%A9"},
            {"Host": "other.test"},
            {"Origin": "http://localhost:1"},
        ):
            assert send(path, body, **fault)[0] == 403, (path, fault)
    for body in ("{", "[1]", "{}", '{"action": 1}', '{"action": "stop", "repo": "/"}', " " * 100_001):
        assert send("/steer", body)[0] == 400
    assert "not live" in send("/steer", '{"action": "pause"}')[1]
    assert "has no node" in send("/node", query=f"{link.query}&id=99")[1]
    assert not list(finished.root.glob(".sapwood/runs/*/inbox/*"))
    version = json.loads(send("/story")[1])["version"]
    assert "nodes" not in json.loads(send("/story", query=f"{link.query}&since={version}")[1])
    assert "Give another --port" in finished.cli("ui", "--port", link.port, code=2).stderr


def test_a_browser_is_opened_without_the_token_among_its_arguments(finished, started, page, tmp_path, monkeypatch):
    given = tmp_path / "arguments"
    monkeypatch.setitem(finished.env, "BROWSER", f"sh -c 'echo \"$0\" > {given}' %s")
    link = json.loads(started(finished, "ui", "--open", "--json").stdout.readline())["url"]
    address = wait_for(lambda: given.exists() and given.read_text().strip())
    assert link.partition("=")[2] not in address
    page.goto(address)
    expect(page.locator(".headline")).to_have_text("+8 score")


@pytest.mark.parametrize("command", ["ui", "report"])
def test_without_a_run_the_fix_is_named(tmp_path, command):
    assert "sapwood run" in Project(tmp_path).cli(command, code=2).stderr


@pytest.mark.parametrize(("code", "headline"), [("VALUE = -3", "Worse score lower by 4"), ("1 / 0", "Failed")])
def test_a_result_that_did_worse_says_so_first(tmp_path, dashboard, page, code, headline):
    project = bad_on_final(tmp_path, code)
    for address in (dashboard(project), f"file://{project.json('report')['path']}"):
        page.goto(address)
        expect(page.locator("#answer > *").first).to_contain_text("DO NOT APPLY")
        expect(page.locator(".headline.failed")).to_have_text(headline)


def test_a_late_click_for_an_idea_does_not_approve_its_merge(tmp_path, started, dashboard, page):
    project = Project(tmp_path, ideas=[set_value(4)])
    live(project, started, "--approve", "both")
    page.goto(dashboard(project))
    stale = page.locator("#now").get_by_role("button", name="Approve idea")
    expect(stale).to_be_visible()
    # The page hears nothing more, as in a tab that has been asleep.
    page.route("**/story?*", lambda route: route.fulfill(json={"now": 1}))
    page.wait_for_timeout(500)
    project.cli("steer", "approve", "1")
    wait_for(lambda: [each["kind"] for each in project.json("status")["awaiting"]] == ["merge"])
    stale.click()
    expect(page.locator("#toast")).to_contain_text("Nothing was approved")
    assert project.json("status")["best"]["node"] == "0"
    page.unroute("**/story?*")
    page.locator("#now").get_by_role("button", name="Approve merge").click()
    expect(page.locator(".headline")).to_have_text("+3 score")


def test_a_damaged_run_does_not_hide_the_others(tmp_path, dashboard, page):
    project = Project(tmp_path, ideas=[set_value(4)])
    damaged = project.run()["run"]
    project.run()
    (project.root / ".sapwood/runs" / damaged / "run.db").write_text("Not a database. " * 100)
    page.goto(dashboard(project))
    page.locator("#runs summary").click()
    expect(page.locator("#listed tbody tr")).to_have_count(1)
