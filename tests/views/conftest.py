"""Real Chromium, the real dashboard, and one finished run that many tests read."""

import json
import shutil
import signal
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright

from testbed.project import HIDDEN_FILE, Project, set_value, write_solution
from tests.views.samples import MARKUP

# It gains on dev. On the held-out split it fails, and quotes the hidden file as it goes.
LEAKY = f"import sys\nVALUE = 50\nif sys.argv[1] == 'test':\n    sys.exit(open({HIDDEN_FILE}).read())"


@pytest.fixture(scope="session")
def finished(tmp_path_factory):
    """Nodes 1 and 5 merge, 2 is worse, 3 fails, 4 fails at the gate, and 6 is left untried."""
    ideas = [
        write_solution(f"VALUE = 3  # {MARKUP}"),
        set_value(2),
        write_solution("oops("),
        write_solution(LEAKY),
        write_solution(f"VALUE = 9  # {MARKUP}"),
    ]
    project = Project(tmp_path_factory.mktemp("run"), ideas=ideas, goal=f"Raise the score. {MARKUP}")
    usage = {"input_tokens": 900, "output_tokens": 100}
    project.set_ideas(ideas, execute={"insight": f"Learned {MARKUP}", "usage": usage})
    project.run("--attempts", 5)
    # A resume with no attempts to spare takes the idea into the tree, and leaves it untried.
    project.cli("steer", "add", f"Try {MARKUP}")
    project.json("resume")
    return project


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium")
    assert chromium, "These tests need chromium on PATH: apt-get install chromium"
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium) as launched:
        yield launched


@pytest.fixture
def page(browser):
    """A test fails if its page throws, breaks its own security policy, or asks another host for anything."""
    faults = []
    with browser.new_page(viewport={"width": 1400, "height": 1000}) as opened:
        opened.on("pageerror", lambda error: faults.append(error.stack))
        opened.on("console", lambda said: "Content Security" in said.text and faults.append(said.text))
        opened.on("request", lambda sent: urlsplit(sent.url).hostname in (None, "127.0.0.1") or faults.append(sent.url))
        yield opened
    assert not faults


@pytest.fixture
def started():
    """Starts commands, and interrupts those that outlast the test."""
    processes = []

    def start(project, *arguments):
        processes.append(project.start(*arguments))
        return processes[-1]

    yield start
    for process in processes:
        process.send_signal(signal.SIGINT)
    for process in processes:
        assert "Traceback" not in process.communicate(timeout=60)[1]


@pytest.fixture
def dashboard(started):
    return lambda project: json.loads(started(project, "ui", "--json").stdout.readline())["url"]
