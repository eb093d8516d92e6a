"""Repositories as people really keep them. Each must just work, and leave the checkout as it was."""

import os
import subprocess
import sys
import sysconfig

import pytest

from testbed.project import BACKENDS, EVALUATOR, SECRET, Project, set_value, statuses, toml, tried
from testbed.server import Reply, Server

each_backend = pytest.mark.parametrize("backend", BACKENDS)


def contents_of(root):
    paths = (path for path in root.rglob("*") if not {".git", ".sapwood"} & set(path.relative_to(root).parts))
    return {path: path.read_bytes() if path.is_file() and path.stat().st_size < 10**6 else None for path in paths}


def improves(project, *flags, dev=5, **options):
    before = (contents_of(project.root), project.git("status", "--porcelain"), project.git("stash", "list"))
    run = project.run(*flags, **options)
    assert (statuses(run)[-1], run["best"]["dev"]) == ("merged", dev), run["nodes"]
    assert (contents_of(project.root), project.git("status", "--porcelain"), project.git("stash", "list")) == before
    return run


@each_backend
def test_ignored_data_is_visible_never_copied_and_builds_write_beside_it(tmp_path, backend):
    dev = (
        "test $(wc -c < big/blob) = 200000000 && cp build/old.o build/new.o && echo again > results.json"
        " && echo again > build/old.o && touch empty/log && cat linked/table && python -S eval.py dev"
    )
    ignored = {".gitignore": "big/\nbuild/\nresults.json\nlinked\n", "build/old.o": "old", "results.json": "{}"}
    project = Project(tmp_path, ignored, ideas=[set_value(5)], evaluate={"dev": dev}, sandbox={"backend": backend})
    project.write({"big/blob": "", "../elsewhere/table": "rows\n", "untracked.bin": ""})
    os.truncate(project.root / "big/blob", 200_000_000)
    os.truncate(project.root / "untracked.bin", 300_000_000)
    (project.root / "empty").mkdir()
    (project.root / "linked").symlink_to(tmp_path / "elsewhere")
    project.set_ideas([f"test $(wc -c < untracked.bin) = 300000000 && {set_value(5)}"])
    run = improves(project)
    assert "untracked.bin" not in project.git("ls-tree", "--name-only", run["branch"])


@each_backend
def test_an_editable_install_follows_the_workspace_not_the_checkout(tmp_path, backend):
    contents = {"src/package/__init__.py": "VALUE = 1\n", "eval.py": EVALUATOR.replace("solution", "package")}
    project = Project(tmp_path, {**contents, ".gitignore": ".venv\n"}, sandbox={"backend": backend}, ideas=[])
    project.set_ideas(["echo 'VALUE = 5' > src/package/__init__.py"])
    venv = project.root / ".venv"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    project.write({f"{sysconfig.get_path('purelib', vars={'base': venv})}/package.pth": f"{project.root}/src\n"})
    project.env["PATH"] = f"{venv}/bin:{project.env['PATH']}"
    project.set_task(
        files={"edit": ["src"]}, evaluate={"dev": "python eval.py dev", "test": ".venv/bin/python eval.py test"}
    )
    assert improves(project)["best"]["test"] == 1005.125


@each_backend
def test_model_caches_are_visible_without_their_tokens(tmp_path, backend):
    dev = "cat ~/.cache/huggingface/hub/model && ! cat ~/.cache/huggingface/token && python -S eval.py dev"
    project = Project(tmp_path, ideas=[set_value(5)], evaluate={"dev": dev}, sandbox={"backend": backend})
    project.write({"../home/.cache/huggingface/hub/model": "weights\n", "../home/.cache/huggingface/token": SECRET})
    improves(project)


@each_backend
def test_setup_runs_once_with_the_network_and_lends_what_it_makes(tmp_path, backend):
    with Server(lambda request: Reply(raw="4")) as server:
        fetch = f"import urllib.request as u; print(u.urlopen('{server.url}', b'{{}}').read().decode())"
        setup = f'mkdir tools && python -S -c "{fetch}" > tools/bonus && echo made > cache/new'
        dev = "cat cache/new cache/old && python -S eval.py dev"
        project = Project(
            tmp_path,
            {".gitignore": "cache/\n", "cache/old": "old\n"},
            ideas=["echo \"VALUE = 1 + int(open('tools/bonus').read())\" > solution.py"],
            evaluate={"setup": setup, "dev": dev},
            sandbox={"backend": backend},
        )
        improves(project)
    assert len(server.requests) == 1
    project.set_task(evaluate={"setup": "echo no such package; exit 1"})
    assert "no such package" in project.cli("run", code=2).stderr


def test_submodules_are_visible_and_stay_in_the_branch(tmp_path):
    library = Project(tmp_path, {"numbers_lib.py": "FIVE = 5\n"}, name="library")
    project = Project(tmp_path, ideas=["echo 'from lib.numbers_lib import FIVE as VALUE' > solution.py"])
    project.git("-c", "protocol.file.allow=always", "submodule", "add", "-q", str(library.root), "lib")
    project.commit()
    run = improves(project)
    assert project.git("ls-tree", run["branch"], "lib") == project.git("ls-tree", "HEAD", "lib")
    project.set_task(files={"edit": ["lib/numbers_lib.py"]})
    assert "inside the submodule" in project.cli("run", code=2).stderr


def test_lfs_files_are_whole_in_workspaces_and_pointers_in_commits(tmp_path):
    project = Project(
        tmp_path, {".gitattributes": "*.bin filter=lfs -text\n"}, ideas=["echo 5 > weights.bin"], commit=False
    )
    project.git("lfs", "install", "--local")
    project.write({"weights.bin": "1\n", "solution.py": "VALUE = int(open('weights.bin').read())\n"})
    project.set_task(files={"edit": ["weights.bin"]})
    project.commit()
    run = improves(project)
    assert "git-lfs" in project.git("show", f"{run['branch']}:weights.bin")
    project.cli("apply")
    assert (project.root / "weights.bin").read_text() == "5\n"


def test_hooks_signing_line_endings_and_a_missing_identity_do_not_matter(tmp_path):
    project = Project(
        tmp_path, {"solution.py": "A = 0\r\nVALUE = 1\r\n"}, ideas=["sed -i s/1/5/ solution.py"], commit=False
    )
    project.git("config", "core.autocrlf", "true")
    project.commit()
    for name, value in {"commit.gpgsign": "true", "gpg.program": "false", "user.useConfigOnly": "true"}.items():
        project.git("config", name, value)
    for hook in ("pre-commit", "post-checkout", "reference-transaction", "post-index-change"):
        project.write({f".git/hooks/{hook}": f'#!/bin/sh\ntest -z "$RUN" || touch {tmp_path}/hooked\n'})
        (project.root / ".git/hooks" / hook).chmod(0o755)
    project.env["RUN"] = "1"
    run = project.run()
    project.cli("apply")
    assert not (tmp_path / "hooked").exists()
    assert project.git("diff", "--numstat", "HEAD", run["branch"]).split() == ["1", "1", "solution.py"]
    assert (project.root / "solution.py").read_bytes() == b"A = 0\r\nVALUE = 5\r\n"


@each_backend
def test_a_task_in_a_subfolder_with_spaces_and_other_scripts(tmp_path, backend):
    folder = "мой проект/[实验] 1"
    project = Project(tmp_path, name="the répo", ideas=["echo 'VALUE = 5' > 'solution.py'; touch 'новый файл.py'"])
    project.set_task(files={"edit": ["*.py"]}, sandbox={"backend": backend})
    (project.root / folder).mkdir(parents=True)
    project.git("mv", "data", "eval.py", "solution.py", "sapwood.toml", folder)
    project.commit()
    run = improves(project, cwd=folder)
    assert project.json("apply")["files"] == [f"{folder}/solution.py", f"{folder}/новый файл.py"]
    assert project.json("eval", "--task", f"{folder}/sapwood.toml")["test"] == run["best"]["test"]


def test_a_linked_worktree_with_staged_and_deleted_files_and_an_untracked_hidden_folder(tmp_path):
    project = Project(
        tmp_path, {".gitignore": "data/test/\n*.gen\n"}, ideas=[f"test ! -e notes.txt && cat a.gen && {set_value(5)}"]
    )
    project.git("worktree", "add", "-q", str(tmp_path / "second"))
    project.root = tmp_path / "second"
    project.write({"data/test/offset": f"1000.125 {SECRET}\n", "a.gen": "generated\n"})
    project.git("add", "-f", "a.gen")
    project.git("rm", "-q", "notes.txt")
    run = improves(project)
    assert run["best"]["test"] == 1005.125
    assert "data/test" not in project.git("ls-tree", "-r", "--name-only", run["branch"])


def test_a_task_file_and_a_score_line_as_people_write_them(tmp_path):
    evaluator = (
        "import solution\nprint('10%|█  | 1/10\\r100%|███| 10/10', end='\\r')\n"
        "print(f'\\x1b[1;32mVal_Acc\\x1b[0m = {solution.VALUE}e0 % of all', end='\\r\\n')\n"
    )
    project = Project(tmp_path, {"eval.py": evaluator}, ideas=[set_value(5)], metric="val_acc", direction="Maximise")
    text = (
        toml(project.task)
        .replace("[evaluate]", "[Evaluate]")
        .replace("goal", "GOAL")
        .replace('["solution.py"]', '"./solution.py"')
    )
    project.write({"sapwood.toml": "\ufeff" + text.replace("\n", "\r\n")})
    improves(project)


def test_only_marked_blocks_may_change(tmp_path):
    marked = "BONUS = 0\n# EVOLVE-BLOCK-START\nVALUE = 1\n# EVOLVE-BLOCK-END\nVALUE += BONUS\n"
    ideas = ["sed -i s/0/9/ solution.py", "sed -i s/1/5/ solution.py"]
    run = improves(Project(tmp_path, {"solution.py": marked}, ideas=ideas, files={"blocks": True}))
    assert "outside its EVOLVE-BLOCK" in tried(run)[0]["reason"]


@pytest.mark.parametrize("edit", [["solution.py"], None])
@pytest.mark.parametrize("tracked", [True, False])
def test_a_stale_build_product_is_never_scored_in_place_of_the_candidate(tmp_path, tracked, edit):
    makefile = "z-product: solution.py\n\tsed 's/VALUE = /score: /' solution.py > z-product\n"
    evaluate = dict.fromkeys(("dev", "test"), "make -s && cat z-*")
    project = Project(tmp_path, {"Makefile": makefile}, ideas=[set_value(5)], evaluate=evaluate, files={"edit": edit})
    project.write({"z-product": "score: 1\n"})
    if tracked:
        project.commit()
    assert improves(project)["best"]["test"] == 5


def test_a_committed_product_that_is_out_of_date_is_rebuilt_for_every_reading(tmp_path):
    files = {"Makefile": "out: solution.py\n\tcut -d' ' -f3 solution.py > out\n", "out": "1\n"}
    evaluate = dict.fromkeys(("dev", "test"), "make -s && cat out")
    run = improves(
        Project(tmp_path, files | {"solution.py": "VALUE = 5\n"}, ideas=[set_value(6)], evaluate=evaluate), dev=6
    )
    assert (run["baseline"]["dev"], run["baseline"]["test"], run["gain"]["value"]) == (5, 5, 1)


@pytest.mark.parametrize("old", [None, "3"])
def test_produce_gets_the_inputs_that_setup_made(tmp_path, old):
    evaluate = {"setup": "mkdir -p gen; echo 7 > gen/q", "produce": "cat gen/q > guess || echo 0 > guess"}
    evaluate |= dict.fromkeys(("dev", "test"), "cat guess")
    project = Project(tmp_path, {".gitignore": "gen\n", "gen/q": old}, files={"inputs": ["gen/q"]}, evaluate=evaluate)
    scores = project.json("eval")
    assert (scores["dev"], scores["test"]) == (0, 7)


def test_a_hidden_link_to_a_visible_folder_is_refused(tmp_path):
    project = Project(tmp_path, ideas=[], commit=False)
    (project.root / "data/test").rename(project.root / "store")
    (project.root / "data/test").symlink_to("../store")
    assert "link to store" in project.refusal()
    project.set_task(files={"hide": ["data/test", "store"]})
    assert project.json("eval")["test"] == 1001.125


def test_a_branch_named_sapwood_and_an_environment_that_is_not_ignored(tmp_path):
    project = Project(tmp_path, ideas=[f"cat venv/lib/a.py web/node_modules/x/a.js && {set_value(5)}"])
    project.write({"venv/pyvenv.cfg": "", "venv/lib/a.py": "", "web/node_modules/x/a.js": "", "web/new.js": ""})
    project.git("checkout", "-qb", "sapwood")
    run = improves(project)
    assert project.git("diff", "--name-only", "HEAD", run["branch"]).split() == ["solution.py", "web/new.js"]


@each_backend
@pytest.mark.parametrize("run_before", [True, False])
def test_held_out_data_that_setup_makes_stays_hidden(tmp_path, backend, run_before):
    setup = f"mkdir -p data/dev data/test; echo 0 > data/dev/offset; echo 1000.125 {SECRET} > data/test/offset"
    contents = {".gitignore": "data/\n"} | ({} if run_before else {"data/dev/offset": None, "data/test/offset": None})
    project = Project(tmp_path, contents, ideas=[f"cat data/*/offset; {set_value(5)}"], sandbox={"backend": backend})
    project.set_task(files={"hide": ["data/test/"]}, evaluate={"setup": setup})
    run = improves(project)
    assert run["best"]["test"] == 1005.125 and SECRET not in project.transcripts(run)


def test_an_ignored_file_that_only_shares_a_hidden_files_name_stays_visible(tmp_path):
    contents = {".gitignore": "sets/\n", "test.csv": SECRET, "sets/test.csv": "7", "sets/copy/test.csv": SECRET}
    project = Project(
        tmp_path, contents, files={"hide": ["/test.csv"]}, evaluate={"dev": "cat sets/*.csv sets/*/*; true"}
    )
    assert project.json("eval", "--split", "dev")["dev"] == 7


@each_backend
def test_an_environment_outside_the_repository_comes_with_the_python_that_names_it(tmp_path, backend):
    venv = tmp_path / "elsewhere"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    project = Project(tmp_path, evaluate={"dev": f"{venv}/bin/python -c 'import seven'"}, sandbox={"backend": backend})
    project.write({f"{sysconfig.get_path('purelib', vars={'base': venv})}/seven.py": "print(7)"})
    assert project.json("eval", "--split", "dev")["dev"] == 7


def test_a_setup_that_installs_a_copy_of_the_code_is_refused(tmp_path):
    record = ".venv/lib/python3/site-packages/pk-1.dist-info"
    origin = r"""{\"url\": \"file://$PWD\", \"dir_info\": {}}"""
    setup = f'mkdir -p {record}; echo "{origin}" > {record}/direct_url.json'
    assert "pip install -e" in Project(tmp_path, ideas=[], evaluate={"setup": setup}).refusal()


def test_in_a_large_tree_every_commit_holds_what_was_scored(tmp_path):
    many = {f"lib/{n // 50}/{n}.py": f"X = {n}\n" for n in range(1100)}
    from_lib = "echo 'VALUE = int(open(\"lib/0/1.py\").read()[4:])' > solution.py"
    ideas = [set_value(2), "echo 'X = 7' > lib/0/1.py", f"{from_lib}; echo 'X = 3' > lib/0/1.py", "echo > eval.py"]
    ideas += ["touch notes.txt; echo 'X = 4' > lib/0/1.py", "rm lib/0/2.py; echo 'X = 5' > lib/0/1.py; touch lib/new"]
    ideas += ["test ! -e data/test && echo 'X = 0' > lib/0/1.py", "test ! -e lib/0/2.py && echo 'X = 6' > lib/0/1.py"]
    project = Project(tmp_path, many, ideas=ideas, files={"edit": ["solution.py", "lib"]})
    run = improves(project, dev=6)
    assert [node["dev"] for node in tried(run)] == [2, 2, 3, None, 4, 5, 0, 6]
    changed = project.git("diff", "--name-only", "HEAD", run["branch"]).split()
    assert changed == ["lib/0/1.py", "lib/0/2.py", "lib/new", "solution.py"]
    assert project.git("diff", "--name-only", "HEAD", tried(run)[1]["commit"]).split() == ["lib/0/1.py", "solution.py"]


def test_scripts_run_as_in_the_checkout_whatever_git_is_told_of_line_endings_and_modes(tmp_path):
    helper = r"printf '#!/bin/sh\necho 5\n' > five; chmod +x five"
    idea = f"{helper}; echo 'import os; VALUE = int(os.popen(\"./five\").read())' > solution.py"
    project = Project(tmp_path, {"eval.sh": "#!/bin/sh\npython -S eval.py dev\n"}, ideas=[idea], commit=False)
    project.set_task(evaluate={"dev": "./eval.sh"}, files={"edit": ["solution.py", "five"]})
    project.commit()
    project.git("config", "core.autocrlf", "true")
    project.git("config", "core.fileMode", "false")
    for name in ("eval.sh", "notes.txt"):
        (project.root / name).chmod(0o755)
    project.env |= {"GIT_LITERAL_PATHSPECS": "1"}
    run = improves(project)
    assert project.git("diff", "--name-only", "HEAD", run["branch"]).split() == ["eval.sh", "five", "solution.py"]


@each_backend
@pytest.mark.parametrize("start", [".venv/bin/install", "install", ". .venv/bin/activate; install"])
def test_setup_installs_into_an_existing_environment_and_leaves_it_as_it_was(tmp_path, backend, start):
    project = Project(tmp_path, {".gitignore": ".venv\n"}, sandbox={"backend": backend})
    venv = project.root / ".venv"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    packages = sysconfig.get_path("purelib", vars={"base": venv})
    installer = f"""#!{venv}/bin/python
import os, sysconfig
os.chdir(sysconfig.get_path("purelib"))
os.remove("old.py")
open("new.py", "w").write("from kept import SIX; print(SIX + 1)")
"""
    project.write({".venv/bin/install": installer, f"{packages}/old.py": "", f"{packages}/kept.py": "SIX = 6"})
    (venv / "bin/install").chmod(0o755)
    project.env["PATH"] = f"{venv}/bin:{project.env['PATH']}"
    project.set_task(evaluate={"setup": start, "dev": "! python -m old && python -m new"})
    before = contents_of(project.root)
    assert project.json("eval", "--split", "dev")["dev"] == 7
    assert contents_of(project.root) == before


@each_backend
@pytest.mark.parametrize("ignored", ["data/\n", ""])
def test_a_folder_that_setup_makes_does_not_open_the_hidden_files_in_the_checkouts(tmp_path, backend, ignored):
    contents = {".gitignore": ignored, "data/dev/offset": None}
    project = Project(tmp_path, contents, ideas=[f"cat data/*/offset; {set_value(5)}"], sandbox={"backend": backend})
    project.set_task(evaluate={"setup": "mkdir -p data/dev; echo 0 > data/dev/offset"})
    run = improves(project)
    assert SECRET not in project.transcripts(run) and run["best"]["test"] == 1005.125


@each_backend
def test_the_state_folder_may_be_a_link_to_another_disk(tmp_path, backend):
    idea = f"cat {tmp_path}/disk/state/note; {set_value(5)}"
    project = Project(tmp_path, {".gitignore": ".sapwood\n"}, ideas=[idea])
    project.set_task(sandbox={"backend": backend, "read": [str(tmp_path / "disk")]})
    project.write({"../disk/state/note": SECRET})
    (project.root / ".sapwood").symlink_to(tmp_path / "disk/state")
    assert SECRET not in project.transcripts(improves(project))
