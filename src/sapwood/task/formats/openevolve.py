"""An OpenEvolve example: initial_program.*, evaluator.py and config.yaml."""

import json
import shlex
from pathlib import Path

from sapwood.task import blocks
from sapwood.task.formats.common import Table, goal_from, pattern, runner, text_of, yaml_of

# OpenEvolve's own defaults.
STAGE_SECONDS = 300
THRESHOLDS = [0.5, 0.75, 0.9]


def read(folder: Path) -> Table | None:
    programs = sorted(path.name for path in folder.glob("init*_program.*") if path.is_file())
    if not programs:
        return None
    evaluator = text_of(folder / "evaluator.py")
    if not evaluator:
        return None
    program = programs[0]
    config_file = min(folder.glob("config*.y*ml"), key=lambda path: path.stem, default=folder / "config.yaml")
    config = yaml_of(config_file)
    settings = config.get("evaluator") or {}
    prompt = config.get("prompt") or {}
    database = config.get("database") or {}

    options = {}
    stages = 1
    if settings.get("cascade_evaluation", True) and "evaluate_stage1" in evaluator:
        options["thresholds"] = settings.get("cascade_thresholds", THRESHOLDS)
        later_stages = [name for name in ("evaluate_stage2", "evaluate_stage3") if name in evaluator]
        stages += len(later_stages)
    if features := database.get("feature_dimensions"):
        options["features"] = features

    summary = f"Raise the combined_score that evaluator.py gives {program}."
    if blocks.START in text_of(folder / program):
        summary += " Change only the lines between its EVOLVE-BLOCK markers."
    candidate = f"candidate_program{Path(program).suffix}"
    return {
        "goal": goal_from(summary, prompt.get("system_message") or ""),
        "metric": "combined_score",
        "direction": "maximize",
        "files": {"edit": [pattern(program)], "blocks": True},
        "evaluate": {
            # As in OpenEvolve, the initial program stays as it was, since an evaluator may take it for its reference.
            "produce": shlex.join(["cp", program, candidate]),
            "dev": runner("openevolve", "evaluator.py", candidate, json.dumps(options)),
            "timeout": (settings.get("timeout") or STAGE_SECONDS) * stages,
        },
    }
