"""Commands that only read or explain stay quick to start."""

import pytest

from testbed.project import Project, set_value


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("startup"), ideas=[set_value(2)])
    project.run("--attempts", 1)
    project.env["PYTHONPROFILEIMPORTTIME"] = "1"
    return project


@pytest.mark.parametrize("command", ["--help", "status"])
def test_pydantic_is_not_loaded(project, command):
    imports = project.cli(command).stderr
    assert "sapwood.cli.flags" in imports
    assert "pydantic" not in imports
