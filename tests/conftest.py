"""Which tests `make test-quick` runs. See CONTRIBUTING.md."""

import pytest


# First, so that the marks are there when `-m` selects.
@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A test that needs no temporary folder makes no repository and starts no run, so it counts as quick."""
    for item in items:
        # `tmp_path` rests on this fixture, and so does every fixture that makes a project.
        needs_folder = "tmp_path_factory" in item.fixturenames
        if not needs_folder and not item.get_closest_marker("slow"):
            item.add_marker(pytest.mark.quick)
