"""Ignored files that change under a run are never half seen."""

import os
import shutil
import tempfile
from pathlib import Path

import pytest

from sapwood.execution.workspace.holding import MAX_COPIED_BYTES
from testbed.project import BACKENDS, SECRET, Project, Switch, result_of, set_value, statuses, tried, wait_for

# The score is VALUE plus the number at the start of an ignored file.
ADDING = "import solution\nprint('score:', solution.VALUE + int(open('out/bonus').read(4)))\n"


def with_bonus(tmp_path, ideas, switch, backend="auto", **task):
    project = Project(tmp_path, {".gitignore": "out\n", "eval.py": ADDING}, ideas=ideas, **task)
    project.set_task(sandbox={"backend": backend, **switch.sandbox})
    project.write({"out/bonus": "  10"})
    return project


def too_large_to_copy(path):
    os.truncate(path, MAX_COPIED_BYTES + 1)


def overwrite(path, text):
    with path.open("r+") as file:
        file.write(text)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("files", [0, 300])
def test_what_is_saved_into_an_ignored_folder_never_reaches_an_agent(tmp_path, backend, files):
    switch, root = Switch(tmp_path), tmp_path / "repo"
    look = f"cat out/bonus; grep -Rsh HELD-OU[T] out /.sapwood {root}/out; cat out/.env {root}/out/.env; true"
    ideas = [f"{switch.wait()}; {look}", look, set_value(2)]
    project = with_bonus(tmp_path, ideas, switch, backend, files={"hide": ["data/test", "*.answers"]})
    project.write({"old.answers": "", "out/deep/keep": ""} | {f"out/{number}": "" for number in range(files)})
    process = project.start("run", "--json")
    wait_for(switch.is_reached)
    project.write(dict.fromkeys(("out/new.answers", "out/.env", "out/deep/.env.local", "out/more/a.answers"), SECRET))
    switch.set()
    run = result_of(process)
    said = project.transcripts(run)
    assert statuses(run)[2] == "merged" and "  10" in said and SECRET not in said


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("change", ["overwrite", "replace", "delete"])
def test_ignored_data_holds_still_and_the_result_says_so(tmp_path, backend, change):
    switch = Switch(tmp_path)
    project = with_bonus(tmp_path, [f"{switch.wait()}; {set_value(0)}", set_value(2)], switch, backend)
    bonus = project.root / "out/bonus"
    if change != "overwrite":
        too_large_to_copy(bonus)
    process = project.start("run", "--json")
    wait_for(switch.is_reached)
    if change == "overwrite":
        overwrite(bonus, " 500")
    else:
        shutil.rmtree(bonus.parent)
        project.write({"out/bonus": " 500" if change == "replace" else None})
    switch.set()
    run = result_of(process)
    assert [(node["status"], node["dev"]) for node in tried(run)] == [("done", 10), ("merged", 12)]
    assert any("held them as they were" in note for note in run["notes"])


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_large_file_that_is_written_in_place_is_noticed_and_all_is_measured_afresh(tmp_path, backend):
    switch = Switch(tmp_path)
    project = with_bonus(tmp_path, [set_value(3), f"{switch.wait()}; {set_value(2)}", set_value(4)], switch, backend)
    too_large_to_copy(project.root / "out/bonus")
    process = project.start("run", "--json")
    wait_for(switch.is_reached)
    overwrite(project.root / "out/bonus", " 500")
    switch.set()
    run = result_of(process)
    assert [(node["status"], node["dev"]) for node in tried(run)] == [("merged", 503), ("done", 502), ("merged", 504)]
    assert (run["baseline"]["dev"], run["gain"]["value"]) == (501, 3)
    assert any("measured afresh" in note for note in run["notes"])


def test_a_resume_on_other_data_measures_afresh_and_one_on_none_can_be_resumed_again(tmp_path):
    project = with_bonus(tmp_path, [set_value(3), set_value(2), set_value(4)], Switch(tmp_path))
    project.set_task(sandbox={"read": []})
    first = project.run("--attempts", 1)
    assert project.json("resume")["spent"]["evaluations"] == first["spent"]["evaluations"]
    shutil.rmtree(project.root / "out")
    assert "out/bonus" in project.json("resume", "--attempts", 3, code=1)["error"]
    project.write({"out/bonus": " 500"})
    run = project.json("resume")
    assert statuses(run) == ["merged", "done", "merged"]
    assert (run["baseline"]["test"], run["best"]["test"]) == (501, 504)
    assert run["consulted"]["test"] > first["consulted"]["test"]


@pytest.mark.skipif(not os.path.isdir("/dev/shm"), reason="needs a second disk")
def test_a_folder_that_cannot_be_held_is_watched_for_new_files(tmp_path):
    switch = Switch(tmp_path)
    project = with_bonus(tmp_path, [f"{switch.wait()}; cat out/.env out/sub/.env; {set_value(2)}"], switch)
    with tempfile.TemporaryDirectory(dir="/dev/shm") as other_disk:
        (project.root / "out/sub").mkdir()
        shutil.move(project.root / "out", other_disk)
        (project.root / "out").symlink_to(Path(other_disk, "out"))
        too_large_to_copy(project.root / "out/bonus")
        process = project.start("run", "--json", "--sandbox", "landlock")
        wait_for(switch.is_reached)
        project.write({"out/sub/.env": SECRET})
        switch.set()
        run = result_of(process)
    assert statuses(run) == ["merged"] and SECRET not in project.transcripts(run)


def test_a_package_that_is_installed_meanwhile_is_noticed(tmp_path):
    switch, packages = Switch(tmp_path), "env/lib/python3/site-packages"
    evaluator = f"import os, solution\nprint('score:', solution.VALUE + 100 * len(os.listdir('{packages}')))\n"
    contents = {".gitignore": "env\n", "eval.py": evaluator, "env/pyvenv.cfg": "", f"{packages}/old.py": ""}
    project = Project(tmp_path, contents, ideas=[f"{switch.wait()}; {set_value(0)}"], sandbox=switch.sandbox)
    process = project.start("run", "--json")
    wait_for(switch.is_reached)
    project.write({f"{packages}/new.py": ""})
    switch.set()
    run = result_of(process)
    assert (statuses(run), run["baseline"]["dev"], tried(run)[0]["dev"]) == (["done"], 201, 200)


def test_a_large_file_that_never_rests_stops_the_run_and_is_named(tmp_path):
    project = with_bonus(tmp_path, [set_value(2)], Switch(tmp_path))
    too_large_to_copy(project.root / "out/bonus")
    process = project.start("run", "--json")
    wait_for(lambda: overwrite(project.root / "out/bonus", "  10") or process.poll() is not None)
    assert "out/bonus" in result_of(process, code=1)["error"]
    assert statuses(project.json("resume")) == ["merged"]


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_still_keeps_a_clones_history_and_where_its_links_lead(tmp_path, backend):
    switch = Switch(tmp_path)
    project = with_bonus(tmp_path, [set_value(2)], switch, backend)
    (switch.folder / "outside").write_text("1")
    project.write({"node_modules/a/index.js": "1", "out/clone/file": "1"})
    project.git("init", "-q", "out/clone")
    targets = ["../../switch/outside", project.root / "node_modules/a/index.js", project.root / "out/bonus", "bonus"]
    for number in range(300):
        (project.root / f"out/{number}").symlink_to(targets[number % 4])
    project.set_task(evaluate={"check": "cat out/[0-3] out/clone/.git/HEAD"})
    assert statuses(project.run()) == ["merged"]


@pytest.mark.parametrize("changed", ["package", "linked file"])
def test_an_upgraded_package_and_a_linked_file_outside_are_noticed(tmp_path, changed):
    switch = Switch(tmp_path)
    project = with_bonus(tmp_path, [f"{switch.wait()}; {set_value(2)}"], switch)
    target = project.root / "node_modules/a/package.json" if changed == "package" else switch.folder / "number"
    project.write({target: "1000"})
    (project.root / "out/bonus").unlink()
    (project.root / "out/bonus").symlink_to(target)
    process = project.start("run", "--json")
    wait_for(switch.is_reached)
    target.write_text("10")
    switch.set()
    run = result_of(process)
    assert (statuses(run), run["baseline"]["dev"]) == (["merged"], 11)


def test_a_resume_notices_that_setup_now_makes_other_data(tmp_path):
    switch = Switch(tmp_path)
    (switch.folder / "number").write_text("1000")
    contents = {".gitignore": "out\n", "eval.py": ADDING}
    evaluate = {"setup": f"mkdir out; cp {switch.folder}/number out/bonus"}
    project = Project(tmp_path, contents, ideas=[set_value(0), set_value(2)], evaluate=evaluate, sandbox=switch.sandbox)
    project.run("--attempts", 1)
    (switch.folder / "number").write_text("10")
    run = project.json("resume", "--attempts", 2)
    assert (statuses(run), run["baseline"]["dev"]) == (["done", "merged"], 11)
