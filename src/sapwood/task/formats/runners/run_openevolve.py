"""Score a program as OpenEvolve would. Arguments: the evaluator, the program, and options as JSON."""

from __future__ import annotations

import importlib.util
import json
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
    """Stands in for OpenEvolve's class where that package is not installed."""

    metrics: dict[str, Any]
    artifacts: dict[str, Any] = field(default_factory=dict)


def load(path: str) -> ModuleType:
    sys.path[0] = os.path.dirname(os.path.abspath(path))
    if not importlib.util.find_spec("openevolve"):
        sys.modules["openevolve"] = sys.modules["openevolve.evaluation_result"] = sys.modules[__name__]
    spec = importlib.util.spec_from_file_location("evaluation_module", os.path.abspath(path))
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def numeric(metrics: dict[str, Any]) -> dict[str, float]:
    return {k: float(v) for k, v in metrics.items() if isinstance(v, numbers.Real) and not isinstance(v, bool)}


def counted(metrics: dict[str, Any]) -> dict[str, float]:
    """Between the stages of a cascade, a flag counts as a number."""
    return {k: float(v) for k, v in metrics.items() if isinstance(v, numbers.Real) and k != "error"}


def fitness(metrics: dict[str, Any], ignored: list[str]) -> float:
    if "combined_score" in metrics:
        return float(metrics["combined_score"])
    every = {name: value for name, value in numeric(metrics).items() if value == value}
    values = [value for name, value in every.items() if name not in ignored] or list(every.values())
    if not values:
        sys.exit(f"The evaluator returned no number: {metrics}")
    return sum(values) / len(values)


def checked(result: Any) -> EvaluationResult:
    """OpenEvolve's evaluators report a crash as an error beside a score of 0."""
    result = EvaluationResult(result) if isinstance(result, dict) else result
    metrics, artifacts = result.metrics, result.artifacts
    error = metrics.get("error", artifacts.get("error", artifacts.get("error_message")))
    score = fitness(metrics, [])
    if metrics.get("timeout") is True or (
        score <= 0 and error if isinstance(error, str) else score == 0 and error is not None
    ):
        print(artifacts or "", file=sys.stderr)
        sys.exit(f"The evaluator reported an error: {error if isinstance(error, str) else metrics}")
    return EvaluationResult(metrics, artifacts)


def evaluate(module: ModuleType, program: str, thresholds: list[float] | None) -> EvaluationResult:
    if thresholds is None or not hasattr(module, "evaluate_stage1"):
        return checked(module.evaluate(program))
    result = checked(module.evaluate_stage1(program))
    for name, threshold in zip(("evaluate_stage2", "evaluate_stage3"), thresholds):  # noqa: B905
        if not hasattr(module, name) or fitness(counted(result.metrics), []) < threshold:
            break
        more = checked(getattr(module, name)(program))
        result = EvaluationResult(
            {**counted(result.metrics), **counted(more.metrics)}, {**result.artifacts, **more.artifacts}
        )
    return result


def main(evaluator: str, program: str, written: str) -> None:
    options, destination = json.loads(written), os.environ.pop("SAPWOOD_RESULT")
    copy = shutil.copy(program, tempfile.mkdtemp())
    result = evaluate(load(evaluator), copy, options.get("thresholds"))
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
