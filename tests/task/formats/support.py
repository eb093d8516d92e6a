"""Repositories laid out for other tools."""

import json
import sys

import pytest

from testbed.project import AGENT, FILES, Project

needs_mounts = pytest.mark.skipif(sys.platform != "linux", reason="mounts need bubblewrap")


def foreign(tmp_path, files, folder=""):
    """A repository with no task file."""
    contents = dict.fromkeys(FILES) | {folder + path: text for path, text in files.items()}
    project = Project(tmp_path, contents, commit=False)
    (project.root / "sapwood.toml").unlink()
    project.commit()
    return project


def with_ideas(project, ideas, *flags):
    """Have `init` write the task file, and add a scripted agent to it."""
    project.cli("init", *flags)
    project.set_ideas(ideas)
    command = json.dumps(f"python -S '{AGENT}' '{project.script}'")
    text = (project.root / "sapwood.toml").read_text()
    for role in ("[coordinator]", "[executor]"):
        text = text.replace(role, f"{role}\ncommand = {command}")
    project.write({"sapwood.toml": text})
