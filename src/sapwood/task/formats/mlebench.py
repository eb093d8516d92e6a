"""An MLE-bench style competition: public and private folders, a grader, and a script that writes submission.csv."""

import csv
import shlex
from pathlib import Path

from sapwood.errors import UsageError
from sapwood.task.formats.common import Table, existing, goal_from, pattern, runner, text_of, yaml_of

FIXED_SCRIPTS = ("grade.py", "prepare.py")
DEFAULT_SCRIPT = "solution.py"
SUBMISSION = "submission.csv"
# Where a script that was written for MLE-bench's own container puts it.
NESTED_SUBMISSION = "submission/submission.csv"
USUAL_SAMPLES = ("*[sS]ubmission*.csv", "random*.csv")
USUAL_ANSWERS = ("answers.csv", "test.csv", "test.jsonl", "*.csv")
STARTER = '"""Write submission.csv. To begin with, it is the sample."""\n\nimport shutil\n\n'


def read(folder: Path) -> Table | None:
    data = "prepared/" if (folder / "prepared/private").is_dir() else ""
    public = f"{data}public"
    private = f"{data}private"
    if not ((folder / public).is_dir() and (folder / private).is_dir()):
        return None
    dataset = yaml_of(folder / "config.yaml").get("dataset", {})
    # Where the public sample is in an archive, a plain copy lies beside the answers.
    sample = _find(folder, [public, private], dataset.get("sample_submission"), USUAL_SAMPLES)
    answers = _find(folder, [private], dataset.get("answers"), USUAL_ANSWERS)
    if not (sample and answers):
        return None
    if not answers.endswith(".csv"):
        raise UsageError(f"{folder / answers} is not a CSV file, so it can't be split into dev, test and final.")

    script = _script_to_run(folder)
    new_files = {}
    if not (folder / script).exists():
        if sample.startswith(private):
            raise UsageError(
                f"{folder / public} has no sample to start from. Add a {script} that writes submission.csv."
            )
        new_files[script] = f'{STARTER}shutil.copy("{sample}", "submission.csv")\n'

    description = text_of(folder / "description.md") or text_of(folder / public / "description.md")
    summary = f"Improve {script}, which reads {public}/ and writes submission.csv in the form of {Path(sample).name}."
    archives = [pattern(path.name) for path in folder.glob("*.zip")]
    return {
        "goal": goal_from(summary, description),
        **_direction(folder / "leaderboard.csv"),
        "files": {
            "edit": [pattern(script), "/*.py", *existing(folder, SUBMISSION, NESTED_SUBMISSION)],
            "protect": existing(folder, *FIXED_SCRIPTS),
            # The answers were cut from the raw download.
            "hide": existing(folder, private, "raw") + archives,
        },
        "evaluate": _evaluation(folder, script, answers, sample),
        "sandbox": {"mount": _mounts(text_of(folder / script), public)},
        "new_files": new_files,
    }


def _find(folder: Path, places: list[str], configured: str | None, usual: tuple[str, ...]) -> str | None:
    """The first file in these places with the configured name or, if there is none, with a usual one."""
    names = (Path(configured).name,) if configured else usual
    for place in places:
        for name in names:
            if matches := sorted((folder / place).glob(name)):
                return matches[0].relative_to(folder).as_posix()
    return None


def _script_to_run(folder: Path) -> str:
    scripts = [path for path in sorted(folder.glob("*.py")) if path.name not in FIXED_SCRIPTS]
    writers = [path.name for path in scripts if SUBMISSION in text_of(path)]
    if len(writers) == 1:
        return writers[0]
    if writers and DEFAULT_SCRIPT not in writers:
        raise UsageError(f"{' and '.join(writers)} mention submission.csv. Name the one to run solution.py.")
    return DEFAULT_SCRIPT


def _evaluation(folder: Path, script: str, answers: str, sample: str) -> Table:
    grader = "grade.py"
    if not (folder / grader).exists():
        grader = f"mlebench.competitions.{folder.name}.grade"
    grade = runner("mlebench", grader, answers, sample)
    steps = [
        f"rm -f {SUBMISSION} {NESTED_SUBMISSION}",
        "mkdir -p submission",
        f"python {shlex.quote(script)}",
        f"{{ test -f {SUBMISSION} || mv {NESTED_SUBMISSION} .; }}",
    ]
    return {"produce": " && ".join(steps), "dev": grade, "test": grade, "final": grade, "timeout": "1h"}


def _mounts(script_text: str, public: str) -> dict[str, str]:
    """Those folders of MLE-bench's container that the script uses."""
    mounts = {"/home/data": public, "/home/submission": "submission"}
    return {path: place for path, place in mounts.items() if path in script_text}


def _direction(leaderboard: Path) -> Table:
    """A leaderboard lists the best first."""
    rows = csv.DictReader(text_of(leaderboard).splitlines())
    scores = [float(row["score"]) for row in rows if row.get("score")]
    if not scores or scores[0] == scores[-1]:
        return {}
    return {"direction": "minimize" if scores[0] < scores[-1] else "maximize"}
