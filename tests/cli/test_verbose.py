"""--verbose adds debug records to standard error, and changes nothing else."""

import json
import os
import pty
import re
import subprocess
import sys
from contextlib import suppress

from testbed.project import SECRET, Project, set_value

RECORD = re.compile(r"^\d\d:\d\d:\d\d\.\d{3} sapwood[\w.]*: .*", re.MULTILINE)


def test_a_run_is_traced_only_on_request_and_without_held_out_content(tmp_path):
    project = Project(tmp_path, ideas=[set_value(2), set_value(3)])
    assert not RECORD.search(project.cli("run", "--attempts", 1).stderr)

    traced = project.cli("resume", "--attempts", 2, "--verbose", "--json")
    assert json.loads(traced.stdout)["state"] == "finished"
    records = "\n".join(RECORD.findall(traced.stderr))
    assert records
    assert SECRET not in traced.stderr
    assert not re.search(r"100\d\.12", records)


def test_a_terminal_gets_records_in_place_of_the_live_panel(tmp_path):
    project = Project(tmp_path, ideas=[set_value(2)])
    project.env["TERM"] = "xterm"
    reader, terminal = pty.openpty()
    process = project.start("run", "--attempts", 1, "-v", stderr=terminal)
    os.close(terminal)
    shown = b""
    # Linux ends a terminal's output with an error.
    with suppress(OSError):
        while chunk := os.read(reader, 4096):
            shown += chunk
    os.close(reader)
    process.communicate()
    assert process.returncode == 0
    assert RECORD.search(shown.decode())
    assert b"\x1b" not in shown


def test_a_record_cannot_control_the_terminal_and_other_loggers_stay_quiet():
    script = """
import logging
from sapwood.cli.debug_log import log_to_stderr

logging.basicConfig()
log_to_stderr()
logging.getLogger("sapwood.agents").debug("said %s", "\\x1b[2Jhello")
logging.getLogger("httpx").debug("a request")
"""
    stderr = subprocess.run([sys.executable, "-c", script], capture_output=True, encoding="utf-8", check=True).stderr
    (line,) = stderr.splitlines()
    assert RECORD.match(line)
    assert line.endswith("said \ufffd[2Jhello")
