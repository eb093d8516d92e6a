"""An MLE-bench style competition: public and private folders, a grader, and a script that writes submission.csv."""

import csv
import shlex
from pathlib import Path

from sapwood.errors import UsageError
from sapwood.task.formats.common import GOAL_CHARACTERS, Table, existing, pattern, runner, text_of, yaml_of
from sapwood.text import clip

FIXED = ("grade.py", "prepare.py")
SUBMISSIONS = ("submission.csv", "submission/submission.csv")
STARTER = '"""Write submission.csv. To begin with, it is the sample."""\n\nimport shutil\n\n'


def read(folder: Path) -> Table | None:
    data = next((place for place in ("prepared/", "") if (folder / f"{place}private").is_dir()), "")
    public, private = f"{data}public", f"{data}private"
    if not ((folder / public).is_dir() and (folder / private).is_dir()):
        return None
    dataset = yaml_of(folder / "config.yaml").get("dataset", {})
    # Where the public sample is in an archive, a plain copy lies beside the answers.
    sample = _find(folder, [public, private], dataset.get("sample_submission"), "*[sS]ubmission*.csv", "random*.csv")
    answers = _find(folder, [private], dataset.get("answers"), "answers.csv", "test.csv", "test.jsonl", "*.csv")
    if not (sample and answers):
        return None
    if not answers.endswith(".csv"):
        raise UsageError(f"{folder / answers} is not a CSV file, so it can't be split into dev, test and final.")
    scripts = [path for path in sorted(folder.glob("*.py")) if path.name not in FIXED]
    writers = [path.name for path in scripts if "submission.csv" in text_of(path)]
    if len(writers) > 1 and "solution.py" not in writers:
        raise UsageError(f"{' and '.join(writers)} mention submission.csv. Name the one to run solution.py.")
    script = writers[0] if len(writers) == 1 else "solution.py"
    if sample.startswith(private) and not (folder / script).exists():
        raise UsageError(f"{folder / public} has no sample to start from. Add a {script} that writes submission.csv.")
    module = "grade.py" if (folder / "grade.py").exists() else f"mlebench.competitions.{folder.name}.grade"
    grade = runner("mlebench", module, answers, sample)
    description = text_of(folder / "description.md") or text_of(folder / public / "description.md")
    goal = f"Improve {script}, which reads {public}/ and writes submission.csv in the form of {Path(sample).name}."
    mounts = {"/home/data": public, "/home/submission": "submission"}
    return {
        "goal": clip(f"{goal}\n\n{description}".strip(), GOAL_CHARACTERS),
        **_direction(folder / "leaderboard.csv"),
        "files": {
            "edit": [pattern(script), "/*.py", *existing(folder, *SUBMISSIONS)],
            "protect": existing(folder, *FIXED),
            # The answers were cut from the raw download.
            "hide": existing(folder, private, "raw") + [pattern(path.name) for path in folder.glob("*.zip")],
        },
        "evaluate": {
            "produce": f"rm -f {' '.join(SUBMISSIONS)} && mkdir -p submission && python {shlex.quote(script)} "
            f"&& {{ test -f submission.csv || mv {SUBMISSIONS[1]} .; }}",
            **dict.fromkeys(("dev", "test", "final"), grade),
            "timeout": "1h",
        },
        "sandbox": {"mount": {path: place for path, place in mounts.items() if path in text_of(folder / script)}},
        "new_files": {}
        if (folder / script).exists()
        else {script: f'{STARTER}shutil.copy("{sample}", "submission.csv")\n'},
    }


def _find(folder: Path, places: list[str], configured: str | None, *usual: str) -> str | None:
    names = (Path(configured).name,) if configured else usual
    found = (path for place in places for name in names for path in sorted((folder / place).glob(name)))
    return next((path.relative_to(folder).as_posix() for path in found), None)


def _direction(leaderboard: Path) -> Table:
    """A leaderboard lists the best first."""
    scores = [float(row["score"]) for row in csv.DictReader(text_of(leaderboard).splitlines()) if row.get("score")]
    if not scores or scores[0] == scores[-1]:
        return {}
    return {"direction": "minimize" if scores[0] < scores[-1] else "maximize"}
