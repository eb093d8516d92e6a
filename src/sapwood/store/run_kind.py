"""Whether a run is the user's own, or one of the many that `compare` and `collect` make."""

from enum import Enum

BATCH_ID_PREFIX = "compare-"


class RunKind(Enum):
    OWN = "own"
    # Never the latest run, and its result is a ref, not a branch.
    BATCH = "batch"

    @classmethod
    def of(cls, run_id: str) -> "RunKind":
        """An id is made to show this, since a run must be sorted also when its record is damaged or deleted."""
        return cls.BATCH if run_id.startswith(BATCH_ID_PREFIX) else cls.OWN


def batch_id(digest: str) -> str:
    return BATCH_ID_PREFIX + digest
