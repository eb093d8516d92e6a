"""What `init` and `doctor` say of an evaluator that ignores the seed, lacks items or crashes by chance.

In a note, an indented line is code, to be shown as it is.
"""

import json
import posixpath
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath

from sapwood.commands.scratch import Tries
from sapwood.engine.gate_goal import goal_of
from sapwood.execution.evaluation.reading import Reading
from sapwood.execution.workspace.seeds import Seed, fixed_seeds, has_known_syntax
from sapwood.execution.workspace.settings import WorkspaceSettings
from sapwood.search.gate.schedule import TRIES
from sapwood.search.gate.stats import steady
from sapwood.task.command_paths import named_files
from sapwood.task.files import IMPORT
from sapwood.task.schema import Task
from sapwood.text import count

INDENT = "    "
FILES_SEARCHED = 50
SEEDS_SHOWN = 5
# A longer line is named, and not quoted.
LONGEST_LINE = 200

# By a file's suffix: an expression for the run's seed, in which DEFAULT stands for the present value.
READ_SEED = {
    ".py": 'int(os.environ.get("SAPWOOD_SEED", DEFAULT))',
    ".r": 'as.integer(Sys.getenv("SAPWOOD_SEED", DEFAULT))',
    ".jl": 'parse(Int, get(ENV, "SAPWOOD_SEED", "DEFAULT"))',
    ".rb": 'ENV.fetch("SAPWOOD_SEED", DEFAULT).to_i',
    ".rs": 'std::env::var("SAPWOOD_SEED").map_or(DEFAULT, |seed| seed.parse().unwrap())',
    ".java": 'Integer.parseInt(System.getenv().getOrDefault("SAPWOOD_SEED", "DEFAULT"))',
    **dict.fromkeys([".js", ".mjs", ".cjs", ".ts"], "Number(process.env.SAPWOOD_SEED ?? DEFAULT)"),
    **dict.fromkeys([".c", ".cc", ".cpp", ".cu"], '(getenv("SAPWOOD_SEED") ? atoi(getenv("SAPWOOD_SEED")) : DEFAULT)'),
    **dict.fromkeys([".sh", ".bash"], "${SAPWOOD_SEED:-DEFAULT}"),
}
IGNORES_SEED = (
    "Dev gave the same score on different seeds, and no items. If it uses randomness, any edit that reshuffles it "
    "will look like a gain or a loss, and the result can only be `exact`: true of that one seed and data."
)
GENERIC_MEND = f"""\
To mend it, seed every generator from SAPWOOD_SEED, as in:
{INDENT}random.seed(int(os.environ.get("SAPWOOD_SEED", 0)))
A truly deterministic count, such as bytes or instructions, needs nothing."""


def advice_on(settings: WorkspaceSettings, dev: Sequence[Reading]) -> list[str]:
    """From readings of dev, each on its own seed. One alone says nothing of the seed."""
    task = settings.rules.task
    if dev[0].items:
        return []
    notes = []
    scores = [reading.score for reading in dev if reading.score is not None]
    if len(scores) > 1 and steady(scores):
        notes.append(_seed_note(settings))
    if not is_timing(task, dev[0]):
        notes.append(_items_note(task))
    return notes


def is_timing(task: Task, reading: Reading) -> bool:
    """By the task, or else by the unit that the evaluator printed."""
    if task.evaluate.timed is None and reading.behaviour.took_time:
        return True
    return goal_of(task).is_timing


def crash_notes(command: str, scored: Sequence[Tries]) -> list[str]:
    """One note or none. It quotes no output, which may be held out."""
    crashes = sum(tries.crashes for tries in scored)
    if not crashes:
        return []
    return [
        f"The {command} command failed in {crashes} of {crashes + len(scored)} runs, and worked when tried on another "
        f"seed. A run also tries up to {TRIES} times, and pays for each try."
    ]


def _items_note(task: Task) -> str:
    metric = json.dumps(task.metric, ensure_ascii=False)
    return (
        "Dev reports no items. If the score is a mean over examples, print each example's score with it:\n"
        f'{INDENT}print(json.dumps({{{metric}: mean, "items": {{"id-1": 1.0, "id-2": 0.0}}}}))\n'
        "The gate then compares example by example, the result's interval covers the choice of examples, and a "
        "change that skips hard ones fails."
    )


def _seed_note(settings: WorkspaceSettings) -> str:
    mends = list(_mends(settings))
    if not mends:
        return f"{IGNORES_SEED}\n{GENERIC_MEND}"
    lines = [IGNORES_SEED, *mends[:SEEDS_SHOWN]]
    if len(mends) > SEEDS_SHOWN:
        lines.append(f"Do the same for {count(len(mends) - SEEDS_SHOWN, 'more seed')} in these files.")
    lines.append("A seed that splits off the held-out data must stay fixed.")
    return settings.secrets.redact("\n".join(lines))


def _mends(settings: WorkspaceSettings) -> Iterator[str]:
    """For each fixed seed: where it is, and its line as it should be."""
    evaluate = settings.rules.task.evaluate
    for key, command in (("produce", evaluate.produce or ""), ("dev", evaluate.dev)):
        for seed in fixed_seeds("command.sh", command):
            yield _mend(f"evaluate.{key}", command.split("\n"), seed, ".sh")
    for path, text in _evaluator_files(settings).items():
        lines = text.split("\n")
        suffix = PurePosixPath(path).suffix.lower()
        for seed in fixed_seeds(path, text):
            if seed.is_literal:
                yield _mend(f"{path}, line {seed.line_number},", lines, seed, suffix)


def _mend(place: str, lines: list[str], seed: Seed, suffix: str) -> str:
    line = lines[seed.line_number - 1]
    # Only a shell expands a variable inside quotes.
    is_rewritable = suffix in READ_SEED and (not seed.is_quoted or suffix in (".sh", ".bash"))
    if not is_rewritable or len(line) > LONGEST_LINE:
        return f"{place} fixes a seed at {seed.value}. Have the code read SAPWOOD_SEED in its place."
    start, end = seed.columns
    rewritten = line[:start] + READ_SEED[suffix].replace("DEFAULT", str(seed.value)) + line[end:]
    lacks_import = suffix == ".py" and "import os" not in (each.strip() for each in lines)
    with_import = ", with `import os`" if lacks_import else ""
    return f"{place} fixes a seed. Make it this{with_import}:\n{INDENT}{rewritten.strip()}"


def _evaluator_files(settings: WorkspaceSettings) -> dict[str, str]:
    """The text of what the dev evaluation names, and of the Python modules that those import. None is hidden."""
    rules = settings.rules
    evaluate = rules.task.evaluate
    files = settings.layout.files
    paths = list(rules.scoring)
    for command in (evaluate.dev, evaluate.produce or ""):
        paths += sorted(named_files(command, rules.folder, files, str(settings.repository.root)))

    texts: dict[str, str] = {}
    # The list grows as it is read.
    for path in paths:
        if len(texts) == FILES_SEARCHED:
            break
        if path in texts or path not in files or rules.hidden(path) or not has_known_syntax(path):
            continue
        # From git, where a link is only the name of its target, which may be hidden.
        blob = settings.repository.run("cat-file", "blob", f"{settings.baseline}:{path}")
        texts[path] = blob.decode(errors="replace")
        if path.endswith(".py"):
            for module in IMPORT.findall(texts[path]):
                paths += [posixpath.join(folder, f"{module}.py") for folder in (posixpath.dirname(path), rules.folder)]
    return texts
