"""Put a run's change into the user's working tree."""

import os

from sapwood.errors import UsageError
from sapwood.lab.git import GitError, Repository
from sapwood.text import some


def apply_change(repository: Repository, trunks: list[str]) -> list[str]:
    """It goes around the user's own edits. Returns the paths changed."""
    baseline, best = trunks[0], trunks[-1]
    paths = sorted({path for trunk in trunks[1:] for path in repository.changed(baseline, trunk)})
    present = [path for path in paths if os.path.lexists(repository.root / path)]
    now = repository.tree_with(baseline, present, gone=set(paths).difference(present))
    try:
        # The user may already have applied an earlier trunk of the run.
        merged = next(filter(None, (repository.graft(trunk, best, now) for trunk in trunks[:-1] or trunks)), None)
        if merged and (patch := repository.patch(now, merged, "--binary")):
            repository.run("apply", "--whitespace=nowarn", stdin=patch)
    except GitError as error:
        raise UsageError(f"The change does not apply, and nothing was touched: {error}") from None
    if merged is None:
        edited = repository.changed(baseline, now)
        raise UsageError(
            f"The change conflicts with your edits since the run began, in {some(edited)}. Nothing was touched. "
            "Commit your work, then `git merge` the run's branch and settle the conflict."
        )
    return repository.changed(now, merged)
