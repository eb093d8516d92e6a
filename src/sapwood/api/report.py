"""Write a run's report, as a file to send on."""

from pathlib import Path

from sapwood.api.common import Place, opened, path_of
from sapwood.errors import UsageError
from sapwood.execution.git import Repository
from sapwood.store.documents import Json
from sapwood.store.run_kind import RunKind
from sapwood.store.runs import Runs, is_live
from sapwood.text import REPORT_MARK


def report(output: Place | None = None, run: str | None = None, *, repo: Place = ".") -> Json:
    """Write a self-contained .html file, or .md for a pull request. Neither holds any held-out output."""
    from sapwood.views.report.markdown import markdown
    from sapwood.views.report.page import html_report
    from sapwood.views.report.story import story

    with opened(repo, run) as stored:
        state = stored.state
        path = path_of(output) or stored.folder / "report.html"
        _check_writable(path)
        _check_unseen_by_agents(stored.root, path.resolve())
        repository = Repository(stored.root)
        if path.suffix.lower() == ".md":
            text = markdown(story(stored), repository.diff(state.baseline, state.trunk))
            left_out = 0
        else:
            text, left_out = html_report(stored, repository.diff)
    # After the first line, which is the title or the doctype.
    marked = text.replace("\n", f"\n{REPORT_MARK}\n", 1)
    size = path.write_bytes(marked.encode())
    return {"run": state.id, "path": str(path), "bytes": size, "left_out": left_out}


def _check_writable(path: Path) -> None:
    if path.suffix.lower() not in (".html", ".md"):
        raise UsageError(f"A report is an .html or an .md file, and {path} is neither. Try -o report.html.")
    if not path.parent.is_dir() or path.is_dir():
        raise UsageError(f"{path} can't be written. Name a file in a folder that exists.")


def _check_unseen_by_agents(root: Path, path: Path) -> None:
    """A live run's agents see an ignored folder as it is now, and a report holds held-out scores."""
    runs = Runs(root)
    in_subfolder = path.is_relative_to(root) and path.parent != root
    in_state_folder = path.is_relative_to(runs.folder.parent)
    if not in_subfolder or in_state_folder:
        return
    if not any(is_live(runs.folder / run) for run in (*runs.ids(), *runs.ids(RunKind.BATCH))):
        return
    ignored = Repository(root).text("check-ignore", "--", str(path), ok=(0, 1, 128))
    if ignored:
        raise UsageError(f"A live run's agents can read {path.parent}. Write the report to the repository's root.")
