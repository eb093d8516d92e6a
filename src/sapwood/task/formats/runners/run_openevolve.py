"""Score a program as OpenEvolve would. Arguments: the evaluator, the program, and options as JSON."""

from __future__ import annotations

import importlib.util
import json
import math
import numbers
import os
import shutil
import sys
import tempfile
import traceback
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any


@dataclass
class EvaluationResult:
    """Takes the place of OpenEvolve's class where that package is not installed."""

    metrics: dict[str, Any]
    artifacts: dict[str, Any] = field(default_factory=dict)


def import_evaluator(path: str) -> ModuleType:
    sys.path[0] = os.path.dirname(os.path.abspath(path))
    if not importlib.util.find_spec("openevolve"):
        # The evaluator then imports EvaluationResult from this script.
        for name in ("openevolve", "openevolve.evaluation_result"):
            sys.modules[name] = sys.modules[__name__]
    spec = importlib.util.spec_from_file_location("evaluation_module", os.path.abspath(path))
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    sys.modules[spec.name] = module
    spec.loader.exec_module(module)
    return module


def numeric(metrics: dict[str, Any]) -> dict[str, float]:
    found = {}
    for name, value in metrics.items():
        if isinstance(value, numbers.Real) and not isinstance(value, bool):
            found[name] = float(value)
    return found


def cascade_metrics(metrics: dict[str, Any]) -> dict[str, float]:
    """Between the stages of a cascade, a flag counts as a number."""
    found = {}
    for name, value in metrics.items():
        if isinstance(value, numbers.Real) and name != "error":
            found[name] = float(value)
    return found


def fitness(metrics: dict[str, Any], ignored: list[str]) -> float:
    """The combined score, or else the mean of the numbers. The ignored ones count only if there are no others."""
    if "combined_score" in metrics:
        return float(metrics["combined_score"])
    usable = {name: value for name, value in numeric(metrics).items() if not math.isnan(value)}
    if not usable:
        sys.exit(f"The evaluator returned no number: {metrics}")
    values = [value for name, value in usable.items() if name not in ignored]
    if not values:
        values = list(usable.values())
    return sum(values) / len(values)


def is_crash(score: float, error: object) -> bool:
    """OpenEvolve's evaluators report a crash as an error beside a score of 0."""
    if isinstance(error, str):
        return score <= 0 and error != ""
    return score == 0 and error is not None


def checked(result: Any) -> EvaluationResult:
    """What an evaluator returned, unless that is a crash or a time-out."""
    if isinstance(result, dict):
        result = EvaluationResult(result)
    metrics = result.metrics
    artifacts = result.artifacts
    error_in_artifacts = artifacts.get("error", artifacts.get("error_message"))
    error = metrics.get("error", error_in_artifacts)
    score = fitness(metrics, [])
    if metrics.get("timeout") is True or is_crash(score, error):
        print(artifacts or "", file=sys.stderr)
        reason = error if isinstance(error, str) else metrics
        sys.exit(f"The evaluator reported an error: {reason}")
    return EvaluationResult(metrics, artifacts)


def evaluate(module: ModuleType, program: str, thresholds: list[float] | None) -> EvaluationResult:
    """With thresholds, it is a cascade: each later stage runs only if the score so far reaches its threshold."""
    if thresholds is None or not hasattr(module, "evaluate_stage1"):
        return checked(module.evaluate(program))
    result = checked(module.evaluate_stage1(program))
    for stage, threshold in zip(("evaluate_stage2", "evaluate_stage3"), thresholds):  # noqa: B905
        if not hasattr(module, stage) or fitness(cascade_metrics(result.metrics), []) < threshold:
            break
        later = checked(getattr(module, stage)(program))
        metrics = {**cascade_metrics(result.metrics), **cascade_metrics(later.metrics)}
        result = EvaluationResult(metrics, {**result.artifacts, **later.artifacts})
    return result


def main(evaluator: str, program: str, options_json: str) -> None:
    options = json.loads(options_json)
    destination = os.environ.pop("SAPWOOD_RESULT")
    copy = shutil.copy(program, tempfile.mkdtemp())
    result = evaluate(import_evaluator(evaluator), copy, options.get("thresholds"))
    score = fitness(result.metrics, options.get("features", []))
    feedback = "\n".join(f"{name}: {value}" for name, value in result.artifacts.items())
    with open(destination, "w") as file:
        json.dump({**numeric(result.metrics), "combined_score": score, "feedback": feedback}, file)


if __name__ == "__main__":
    code = 1
    try:
        main(*sys.argv[1:])
        code = 0
    except SystemExit as stop:
        print(stop, file=sys.stderr)
    except Exception:
        traceback.print_exc()
    sys.stdout.flush()
    # Evaluators time a program out by abandoning its thread, which a normal exit would wait for.
    os._exit(code)
