"""Folders, arXiv and MCP servers. Every server here is on loopback."""

import asyncio
import os
import socket
import subprocess
import sys
from contextlib import closing
from itertools import pairwise
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import pytest

import sapwood
from sapwood.agents.research import arxiv, folder, mcp_results, web
from sapwood.agents.research.library import Library
from sapwood.agents.research.passages import Passage, SourceError
from sapwood.task.secrets import Secrets
from testbed.project import SECRET, Project, toml, wait_for
from testbed.research import Site, briefs, in_order, pdf, step, verdict
from testbed.server import Server

MCP_SERVER = Path(__file__).with_name("search_server.py")


def opened(here, *sources):
    library = Library(Secrets(), lambda _: None)
    asyncio.run(library.open(sources, here))
    return library


def search(library, query, page=0, count=8):
    return asyncio.run(library.search(query, page, count))


def sources_of(here, source, query):
    with closing(opened(here, source)) as library:
        return [each.source for each in search(library, query)]


def test_a_folder_is_ranked_and_unreadable_files_are_named_each_time(tmp_path):
    files = {
        "notes/a.md": "Herons stand. Other birds fly, and swim, and sing all day.",
        "notes/b.py": "def count_herons():\r\n    return 'heron heron'\r\n",
        "notes/c.pdf": pdf("A paper on the grey egret."),
        "notes/d.txt": "\ufeff青鷺は川に住む鳥です。",
        "notes/e.html": "<style>p {color: grey}</style><p>A stork &amp; a crane</p>",
        "notes/broken.pdf": b"%PDF-1.4 cut short",
        "notes/latin.txt": "Héron".encode("cp1252"),
        "notes/wide.txt": "Heron".encode("utf-16-le"),
    }
    root = Project(tmp_path, files).root
    for _ in range(2):
        with closing(opened(root, "notes/")) as library:
            assert sorted(library.skipped) == ["notes/broken.pdf", "notes/latin.txt", "notes/wide.txt"]
            assert [each.source for each in search(library, "What is a heron?")] == ["notes/b.py", "notes/a.md"]
            assert search(library, "grey egrets") == [Passage("notes/c.pdf", "A paper on the grey egret.")]
            assert search(library, "青鷺") == [Passage("notes/d.txt", "青鷺は川に住む鳥です。")]
            assert search(library, "stork") == [Passage("notes/e.html", "A stork & a crane")]
    assert sources_of(root, "notes/c.pdf", "egret") == ["notes/c.pdf"]


def test_the_index_is_reused_and_follows_changes(tmp_path, monkeypatch):
    project = Project(tmp_path, {"notes/a.md": "heron", "notes/b.md": "heron", "notes/c.md": "heron"})
    assert len(sources_of(project.root, "notes", "heron")) == 3
    read, text_of = [], folder.text_of
    monkeypatch.setattr(folder, "text_of", lambda data, **how: read.append(data) or text_of(data, **how))
    (project.root / "notes/a.md").unlink()
    project.write({"notes/b.md": "an egret"})
    assert sources_of(project.root, "notes", "heron") == ["notes/c.md"]
    assert sources_of(project.root, "notes", "egret") == ["notes/b.md"]
    assert read == [b"an egret"]


def test_hidden_files_secrets_and_links_out_are_never_read(tmp_path):
    files = {".env": SECRET, "prod.env": SECRET, ".ssh/key": SECRET, "notes/a.md": "An open canary."}
    root = Project(tmp_path / "work", files).root
    (tmp_path / "outside.txt").write_text(SECRET)
    os.symlink(tmp_path / "outside.txt", root / "notes/out.txt")
    os.symlink("../data/test", root / "notes/in")
    assert sources_of(root, ".", "canary") == ["notes/a.md"]
    assert sources_of(tmp_path, "work", "canary") == ["work/repo/notes/a.md"]
    assert sources_of(root, "notes", "canary") == ["notes/a.md"]
    assert sources_of(root, "data", "canary") == []
    assert not any(SECRET.encode() in file.read_bytes() for file in (tmp_path / "cache").rglob("*.sqlite*"))


def test_what_a_task_hides_behind_links_or_outside_its_folder_is_never_read(tmp_path):
    held = {f"{place}/a.md": SECRET for place in ("store/v2", "../beside", "../far", "common/test", "../disk")}
    project = Project(tmp_path / "work", held | {"notes/a.md": "An open canary."})
    project.set_task(files={"hide": ["data/test", "linked", "big", "../beside", str(tmp_path / "work/far")]})
    project.write({"sub/sapwood.toml": toml(project.task | {"files": {"hide": ["../common/t*"]}})})
    os.symlink("store/v2", project.root / "linked")
    os.symlink("../disk", project.root / "big")
    assert sources_of(project.root, "..", "canary") == ["../repo/notes/a.md"]
    for source in ("big", "../far", "store"):
        with pytest.raises(sapwood.UsageError, match="not hidden"):
            opened(project.root, source)


def test_another_tools_task_and_one_that_cannot_be_read_hide_their_files(tmp_path):
    harbor = {"h/task.toml": "", "h/tests/test.sh": SECRET, "h/solution/solve.sh": SECRET, "h/instruction.md": "Canary"}
    root = Project(tmp_path, harbor | {"b/sapwood.toml": "[files", "b/a.md": SECRET}).root
    with closing(opened(root, ".")) as library:
        assert [each.source for each in search(library, "canary")] == ["h/instruction.md"]
        assert list(library.skipped) == ["b"]


def test_a_shared_index_stays_true_and_a_damaged_one_is_rebuilt(tmp_path):
    project = Project(tmp_path, {"w/a.md": "heron one", "w/b.md": "heron two"})
    with closing(opened(project.root, "w")) as first:
        (project.root / "w/b.md").unlink()
        project.write({"w/c.md": "heron three", "w/a.md": "heron four"})
        assert sorted(sources_of(project.root, "w", "heron")) == ["w/a.md", "w/c.md"]
        assert search(first, "heron") == [Passage("w/a.md", "heron four")]
    next((tmp_path / "cache").rglob("*.sqlite")).write_text("damaged" * 1000)
    assert sources_of(project.root, "w", "three") == ["w/c.md"]


@pytest.mark.parametrize(
    ("result", "records"),
    [
        ('{"id": "r1", "results": [{"url": "u", "highlights": ["A", "B"]}]}', [("u", "", "A\nB")]),
        ([{"page_content": "A", "tags": [], "metadata": {"source": "a.md"}}], [("a.md", "", "A")]),
        ({"answer": "A", "citations": ["u"]}, [("", "", "A\nu")]),
        ({"query": "herons", "total": 0}, []),
        ({"result": "[not JSON]"}, [("", "", "[not JSON]")]),
    ],
)
def test_the_shapes_of_mcp_results(result, records):
    assert list(mcp_results.results_in(result, "herons")) == records


def feed(*entries):
    entries = (
        f"<entry><id>{link}</id><title>A\n  title</title><summary>{text}</summary></entry>" for link, text in entries
    )
    return 200, {}, f'<?xml version="1.0"?><feed xmlns="http://www.w3.org/2005/Atom">{"".join(entries)}</feed>'


def papers(path):
    if path.startswith("/pdf/"):
        return 200, {}, pdf(f"The full text of {path}.")
    asked = {name: value for name, (value,) in parse_qs(urlsplit(path).query).items()}
    numbers = range(0 if "zebra" in path else 30)[int(asked["start"]) :][: int(asked["max_results"])]
    return feed(*((f"http://arxiv.org/abs/2401.{n:05}v1", f"Abstract number {n} of herons.") for n in numbers))


def test_arxiv_waits_after_a_429_and_between_requests(tmp_path):
    replies = (
        step("read", passage=2),
        step(answer="Yes", quotes=["full text of /pdf/2401.00001v1"]),
        verdict("accept"),
    )
    with (
        Site(
            lambda path: (429, {"retry-after": "4"}, "Rate exceeded.") if len(site.paths) == 1 else papers(path)
        ) as site,
        Server(in_order(*replies)) as server,
    ):
        found = Project(tmp_path).json(
            "ask", 'Do "herons" AND egrets&id_list=1?', "--source", f"arxiv:{site.url}", *server.flags
        )
    assert found["accepted"] and found["evidence"][0]["source"] == "https://arxiv.org/abs/2401.00001v1"
    first, second = (later - earlier for earlier, later in pairwise(site.times))
    assert first >= 4 and second >= 3
    assert parse_qs(urlsplit(site.paths[0]).query) == {
        "search_query": ["all:herons OR all:egrets OR all:id_list OR all:1"],
        "start": ["0"],
        "max_results": ["25"],
        "sortBy": ["relevance"],
    }
    assert "A title" in briefs(server)[0]


def test_arxiv_pages_without_asking_twice(tmp_path, monkeypatch):
    monkeypatch.setattr(arxiv, "GAP_SECONDS", 0.01)
    with Site(papers) as site:
        library = opened(tmp_path, f"arxiv:{site.url}/api/query")
        found = [each.text for page in (0, 1, 2, 3, 4, 0) for each in search(library, "herons", page)]
        assert search(library, "zebra") == []
    assert found == [f"Abstract number {n} of herons." for n in (*range(30), *range(8))]
    assert [parse_qs(path)["start"] for path in site.paths] == [["0"], ["25"], ["0"]]


@pytest.mark.parametrize(
    ("reply", "message", "requests"),
    [
        ((400, *feed(("http://arxiv.org/api/errors#start", "start must be an integer"))[1:]), "must be an integer", 1),
        ((200, {}, "<html>Down for repairs</html>"), "Down for repairs", 1),
        ((429, {}, "Rate exceeded."), "HTTP 429", 4),
        ((503, {"retry-after": "3600"}, ""), "no requests in the next", 1),
    ],
)
def test_a_failing_source_is_an_error_alone_and_left_out_beside_another(
    tmp_path, monkeypatch, reply, message, requests
):
    monkeypatch.setattr(arxiv, "GAP_SECONDS", 0.01)
    (tmp_path / "a.md").write_text("Herons.")
    with Site(lambda _: reply) as site, Server(in_order()) as server:
        with pytest.raises(sapwood.SapwoodError, match=message):
            sapwood.ask("Herons?", f"arxiv:{site.url}", model="m", base_url=server.url)
        assert len(site.paths) == requests and not server.requests
        with closing(opened(tmp_path, f"arxiv:{site.url}", "a.md")) as library:
            assert search(library, "herons") == [Passage("a.md", "Herons.")]


def test_a_redirect_never_reaches_a_private_server_that_was_not_named():
    with Site(lambda _: (200, {}, "Private")) as private:
        for target in (private.url, private.url.replace("127.0.0.1", "localhost"), "file:///nowhere"):
            with Site(lambda _, to=target: (302, {"location": to}, "")) as named, pytest.raises(SourceError):
                asyncio.run(web.fetch(named.url, [named.url]))
            assert named.paths
    assert not private.paths


def test_a_public_page_is_fetched_from_the_address_that_was_checked(monkeypatch):
    monkeypatch.setattr(web, "is_public", lambda _: True)
    with Site(lambda path: (301, {"location": "/b"}, "") if path == "/a" else (200, {}, "Moved here")) as site:
        assert asyncio.run(web.fetch(f"{site.url}/a")).body == b"Moved here"


def test_which_addresses_are_public():
    private = "10.1.2.3 172.16.0.9 192.168.1.1 169.254.1.1 100.64.0.1 0.0.0.0 224.0.0.1 ::1 :: fd00::1 fe80::1"
    assert not any(map(web.is_public, [*private.split(), "::ffff:10.0.0.1", "64:ff9b::a00:1"]))
    assert web.is_public("8.8.8.8") and web.is_public("2a00::1")


def test_an_mcp_server_is_searched_and_its_private_links_are_not_followed(tmp_path):
    project = Project(tmp_path)
    replies = (step("read"), step("search", query="nothing"), step(answer="Yes", quotes=["You searched for herons"]))
    with Site(lambda _: (200, {}, "Private")) as private, Server(in_order(*replies, verdict("accept"))) as server:
        project.env["SITE"] = private.url
        found = project.json("ask", "herons", "--source", f"mcp:SITE=$SITE python '{MCP_SERVER}'", *server.flags)
    assert found["evidence"] == [{"source": f"{private.url}/herons", "quote": "You searched for herons"}]
    assert not private.paths and "private address" in briefs(server)[1] and "Nothing was found" in briefs(server)[2]


def test_an_mcp_tool_can_be_picked_and_gets_no_key_unasked(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "a-dummy-key")
    library = opened(tmp_path, f"mcp:{sys.executable} '{MCP_SERVER}'#lookup")
    assert search(library, "herons") == [Passage("mcp:lookup(herons)", "Plain text on herons, with a key of None.")]
    with pytest.raises(sapwood.UsageError, match="no-such-program"):
        opened(tmp_path, "mcp:no-such-program")


def test_a_key_in_a_results_link_reaches_neither_the_model_nor_the_evidence(tmp_path):
    project, key = Project(tmp_path), "dummy-0123456789abcdef"
    replies = (step("read"), step(answer="Yes", quotes=["You searched for herons"]), verdict("accept"))
    source = f"mcp:SITE=notes/$SEARCH_KEY python '{MCP_SERVER}'"
    project.env["SEARCH_KEY"] = key
    with Server(in_order(*replies)) as server:
        found = project.json("ask", "herons", "--source", source, *server.flags)
    assert found["evidence"][0]["source"] == "notes/[SEARCH_KEY]/herons"
    assert key not in server.sent() and "You searched for herons" in briefs(server)[1]


def test_an_mcp_server_over_http(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, MCP_SERVER, str(port)]
    with subprocess.Popen(command, env={"SITE": "https://example.org"}, stderr=subprocess.PIPE, text=True) as process:
        try:
            wait_for(lambda: "running on" in process.stderr.readline())
            found = search(opened(tmp_path, f"mcp:http://127.0.0.1:{port}/mcp"), "herons")
            with pytest.raises(sapwood.UsageError, match="web_search"):
                opened(tmp_path, f"mcp:http://127.0.0.1:{port}/mcp#find")
        finally:
            process.kill()
    assert found == [Passage("https://example.org/herons", "You searched for herons.", "Herons")]
