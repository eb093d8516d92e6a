"""Write a run's report, as a file to send on."""

from pathlib import Path

from sapwood.api.common import Place, opened, path_of
from sapwood.errors import UsageError
from sapwood.execution.git import Repository
from sapwood.store.record import Json
from sapwood.store.runs import Runs, is_live
from sapwood.text import REPORT_MARK


def report(output: Place | None = None, run: str | None = None, *, repo: Place = ".") -> Json:
    """Write a self-contained .html file, or .md for a pull request. Neither holds any held-out output."""
    from sapwood.views.report.markdown import markdown
    from sapwood.views.report.page import html_report
    from sapwood.views.report.story import story

    with opened(repo, run) as stored:
        path, left_out = path_of(output) or stored.folder / "report.html", 0
        if path.suffix.lower() not in (".html", ".md"):
            raise UsageError(f"A report is an .html or an .md file, and {path} is neither. Try -o report.html.")
        if not path.parent.is_dir() or path.is_dir():
            raise UsageError(f"{path} can't be written. Name a file in a folder that exists.")
        _refuse_where_lent(stored.root, path.resolve())
        state, differ = stored.state, Repository(stored.root).diff
        if path.suffix.lower() == ".md":
            text = markdown(story(stored), differ(state.baseline, state.trunk))
        else:
            text, left_out = html_report(stored, differ)
    # After the first line, which is the title or the doctype.
    size = path.write_bytes(text.replace("\n", f"\n{REPORT_MARK}\n", 1).encode())
    return {"run": state.id, "path": str(path), "bytes": size, "left_out": left_out}


def _refuse_where_lent(root: Path, path: Path) -> None:
    """A live run's agents see an ignored folder as it is now, and a report holds held-out scores."""
    runs = Runs(root)
    if path.parent == root or not path.is_relative_to(root) or path.is_relative_to(runs.folder.parent):
        return
    live = any(is_live(runs.folder / run) for run in (*runs.ids(), *runs.ids(compared=True)))
    if live and Repository(root).text("check-ignore", "--", str(path), ok=(0, 1, 128)):
        raise UsageError(f"A live run's agents can read {path.parent}. Write the report to the repository's root.")
