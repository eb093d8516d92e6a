"""An OpenEvolve example: initial_program.*, evaluator.py and config.yaml."""

import json
import shlex
from pathlib import Path

from sapwood.task.formats.common import GOAL_CHARACTERS, Table, pattern, runner, text_of, yaml_of
from sapwood.text import clip

# OpenEvolve's own defaults.
TIMEOUT, THRESHOLDS = 300, [0.5, 0.75, 0.9]


def read(folder: Path) -> Table | None:
    programs = sorted(path.name for path in folder.glob("init*_program.*") if path.is_file())
    if not programs or not (evaluator := text_of(folder / "evaluator.py")):
        return None
    config = yaml_of(min(folder.glob("config*.y*ml"), key=lambda path: path.stem, default=folder / "config.yaml"))
    settings, prompt, database = (config.get(name) or {} for name in ("evaluator", "prompt", "database"))
    options, stages = {}, 1
    if settings.get("cascade_evaluation", True) and "evaluate_stage1" in evaluator:
        options["thresholds"] = settings.get("cascade_thresholds", THRESHOLDS)
        stages += sum(f"evaluate_stage{number}" in evaluator for number in (2, 3))
    if features := database.get("feature_dimensions"):
        options["features"] = features
    candidate = f"candidate_program{Path(programs[0]).suffix}"
    goal = f"Raise the combined_score that evaluator.py gives {programs[0]}."
    if "EVOLVE-BLOCK-START" in text_of(folder / programs[0]):
        goal += " Change only the lines between its EVOLVE-BLOCK markers."
    return {
        "goal": clip(f"{goal}\n\n{prompt.get('system_message') or ''}".strip(), GOAL_CHARACTERS),
        "metric": "combined_score",
        "direction": "maximize",
        "files": {"edit": [pattern(programs[0])], "blocks": True},
        "evaluate": {
            # As in OpenEvolve, the initial program stays as it was, since an evaluator may take it for its reference.
            "produce": shlex.join(["cp", programs[0], candidate]),
            "dev": runner("openevolve", "evaluator.py", candidate, json.dumps(options)),
            "timeout": (settings.get("timeout") or TIMEOUT) * stages,
        },
    }
