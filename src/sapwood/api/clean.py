"""Free disk space."""

from collections.abc import Sequence
from contextlib import suppress

from sapwood.api.common import Place, folder_of
from sapwood.errors import UsageError
from sapwood.store.documents import Json
from sapwood.store.runs import Runs


def clean(
    run: str | Sequence[str] = (),
    *,
    repo: Place = ".",
    older_than: str | None = None,
    keep: int | None = None,
    compared: bool = False,
    branches: bool = False,
    dry_run: bool = False,
) -> Json:
    """Remove what can be rebuilt. Runs go only if named, or past both `older_than` ("30d") and the newest `keep`."""
    from sapwood.commands.clean.sweep import find_runs, named, old, sweep

    names = [run] if isinstance(run, str) else run
    by_rule = older_than is not None or keep is not None
    if keep is not None and not _is_count(keep):
        raise UsageError(f"--keep takes a whole number, 0 or more, not {keep!r}.")
    if compared and not by_rule:
        raise UsageError("--compared goes with --older-than or --keep, which choose the runs.")
    if branches and not (names or by_rule):
        raise UsageError("A branch goes only with its run. Choose runs with --run, --older-than or --keep.")
    age = 0 if older_than is None else _seconds(older_than)

    root = Runs.around(folder_of(repo)).root
    runs = find_runs(root)
    chosen = set(named(runs, names))
    if by_rule:
        chosen.update(old(runs, keep or 0, age, compared=compared))
    return sweep(root, runs, chosen, branches=branches, dry_run=dry_run)


def _is_count(value: object) -> bool:
    return type(value) is int and value >= 0


def _seconds(age: str) -> float:
    from pydantic import ValidationError

    from sapwood.task.schema import BudgetSection

    # A bare number would be seconds to us and days to the user, and would take every run.
    has_unit = isinstance(age, str) and age.strip()[-1:].isalpha()
    if has_unit:
        with suppress(ValidationError):
            return BudgetSection.model_validate({"time": age}).time or 0
    raise UsageError(f'--older-than takes an age with its unit, like "30d" or "12h", not {age!r}.')
