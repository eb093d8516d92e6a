"""How often an episode's rounds gain (T*), and by how much on average (r̄)."""

from statistics import fmean

from sapwood.search.gate.stats import difference
from sapwood.store.documents import Json

NOISE_MULTIPLE = 2


def rates(scores: list[float], noise: float) -> Json:
    """T* and r̄, from the start's score and each round's, where higher is better.

    A round gains if it beats the best so far by more than twice the noise. T* counts those rounds, and r̄ is the mean
    of their gains.
    """
    best = scores[0]
    gains = []
    for score in scores[1:]:
        gain = difference(score, best)
        if gain > NOISE_MULTIPLE * noise:
            gains.append(gain)
        best = max(best, score)
    mean_gain = sum(gains) / len(gains) if gains else None
    return {"gaining": len(gains), "mean_gain": mean_gain}


def by_model(rows: list[Json]) -> list[Json]:
    """A summary of each model's finished episodes. A model that has none is left out."""
    summaries = []
    for model in dict.fromkeys(row["model"] for row in rows):
        finished = [row for row in rows if row["model"] == model and row["state"] == "finished"]
        if finished:
            summaries.append(_summarise(model, finished))
    return summaries


def _summarise(model: str, rows: list[Json]) -> Json:
    """Here r̄ is a share of each environment's headroom, since their units differ. Each gaining round counts once."""
    gaining_rounds = sum(row["gaining"] for row in rows)
    total_gain = sum(_share_gained(row) for row in rows)
    return {
        "model": model,
        "episodes": len(rows),
        "improved": sum(row["improved"] for row in rows),
        "tokens": sum(row["tokens"] for row in rows),
        "progress": fmean(row["progress"] for row in rows),
        "gaining": fmean(row["gaining"] for row in rows),
        "mean_gain": total_gain / gaining_rounds if gaining_rounds else None,
    }


def _share_gained(row: Json) -> float:
    share: float = row["gaining"] * (row["mean_gain"] or 0) / row["headroom"]
    return share
