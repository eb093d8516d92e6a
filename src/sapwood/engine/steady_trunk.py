"""An evaluator that swallows its errors does not fail. It gives all code the same score, the trunk too."""

from sapwood.engine.evaluations import Evaluations
from sapwood.engine.journal import Journal
from sapwood.errors import OutageError
from sapwood.search.gate.schedule import TRIES

# Standard deviations by which noise does not move a score.
BEYOND_NOISE = 5


class SteadyTrunkCheck:
    def __init__(self, journal: Journal, evaluations: Evaluations) -> None:
        self._journal = journal
        self._evaluations = evaluations
        # By split: the latest score, and the git trees that have had it in a row.
        self._repeated: dict[str, tuple[float, set[str]]] = {}

    async def require(self, node: str, git_tree: str, split: str, seed: int, score: float, noise: float) -> None:
        """Stop the run if the trunk too now gets this score, which it did not before."""
        state = self._journal.state
        record = self._journal.record
        latest, git_trees = self._repeated.get(split, (score, set()))
        if latest == score and git_tree in git_trees:
            return
        git_trees = git_trees | {git_tree} if latest == score else {git_tree}
        self._repeated[split] = (score, git_trees)
        if not _is_due(len(git_trees), split, score) or score == record.median_score(git_tree, split):
            return
        usual = record.median_score(state.trunk_git_tree, split)
        if usual is None or abs(score - usual) <= BEYOND_NOISE * noise:
            return
        for _ in range(TRIES):
            reading = await self._evaluations.run(node, state.trunk, split, seed)
            if reading.score != score:
                return
        for each in git_trees:
            record.outdate_score(each, split, score)
        raise OutageError(
            f"The {split} command now gives the trunk the same score as all other code, and did not before. "
            "Something that it needs has changed or gone. Put that back, and resume."
        )


def _is_due(in_a_row: int, split: str, score: float) -> bool:
    """At 2, 4, 8 and so on, since a true plateau looks the same. Code that gained on dev seldom gets 0 elsewhere."""
    if in_a_row == 1:
        return score == 0 and split != "dev"
    return in_a_row.bit_count() == 1
