"""A small real repository, and the real `sapwood` command run in it."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

BIN = Path(sys.executable).parent
AGENT = Path(__file__).with_name("agent.py")
SECRET = "HELD-OUT-CANARY"
# How candidate code spells the hidden file, since a change that names it outright is refused before it runs.
HIDDEN_FILE = "'tesffo/tset/atad'[::-1]"
BACKENDS = ["bubblewrap", "landlock"] if sys.platform == "linux" else ["seatbelt"]

# Dev scores VALUE, and the held-out split 1000.125 more, so that a leaked score is easy to spot.
EVALUATOR = """\
import sys
import solution

offset = float(open(f"data/{sys.argv[1]}/offset").read().split()[0])
print("score:", solution.VALUE + offset)
"""
FILES = {
    "solution.py": "VALUE = 1\n",
    "eval.py": EVALUATOR,
    "notes.txt": "Not editable.\n",
    "data/dev/offset": "0\n",
    "data/test/offset": f"1000.125 {SECRET}\n",
}
TASK = {
    "goal": "Raise the score.",
    "direction": "maximize",
    "files": {"edit": ["solution.py"], "hide": ["data/test"]},
    "evaluate": {"dev": "python -S eval.py dev", "test": "python -S eval.py test"},
}


def toml(task):
    """Keys set to None are left out."""

    def value(given):
        if isinstance(given, dict):
            return "{" + ", ".join(f"{key} = {value(each)}" for key, each in given.items()) + "}"
        return json.dumps(given, ensure_ascii=False)

    def lines(table):
        return "".join(f"{key} = {value(given)}\n" for key, given in table.items() if given is not None)

    sections = {name: given for name, given in task.items() if isinstance(given, dict)}
    top = {key: given for key, given in task.items() if key not in sections}
    return lines(top) + "".join(f"\n[{name}]\n{lines(table)}" for name, table in sections.items())


def set_value(value):
    return f"echo 'VALUE = {value}' > solution.py"


def write_solution(code):
    return f"cat > solution.py <<'END'\n{code}\nEND"


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.05)
    return found


def processes_with(marker):
    listing = subprocess.run(["ps", "-eo", "stat,args", "-ww"], capture_output=True, text=True).stdout
    return [line for line in listing.splitlines() if marker in line and not line.startswith("Z")]


class Project:
    """`ideas` are shell commands: a command agent proposes each as a hypothesis, and runs it as the attempt."""

    def __init__(self, parent, contents=None, /, *, ideas=None, name="repo", commit=True, **task):
        self.root = parent / name
        self.root.mkdir(parents=True)
        home = parent / "home"
        home.mkdir(exist_ok=True)
        self.env = {"PATH": f"{BIN}{os.pathsep}{os.defpath}", "HOME": str(home), "LANG": "C.UTF-8"}
        self.task = {**TASK}
        # JSON, under a script's suffix, so that naming it in a command lets the sandbox read it.
        self.script = parent / f"{name}-script.js"
        if ideas is not None:
            self.set_ideas(ideas)
            agent = {"command": f"python -S '{AGENT}' '{self.script}'"}
            self.task |= {"coordinator": agent, "executor": agent}
        self.set_task(**task)
        self.write({**FILES, **(contents or {})})
        self.git("init", "-q", "-b", "main")
        if commit:
            self.commit()

    def set_ideas(self, ideas, **more):
        self.script.write_text(json.dumps({"ideas": ideas, **more}))

    def set_task(self, **task):
        for key, given in task.items():
            if isinstance(given, dict):
                self.task[key] = self.task.get(key, {}) | given
            else:
                self.task[key] = given
        self.write({"sapwood.toml": toml(self.task)})

    def write(self, files):
        for path, text in files.items():
            if text is not None:
                (self.root / path).parent.mkdir(parents=True, exist_ok=True)
                (self.root / path).write_bytes(text.encode() if isinstance(text, str) else text)

    def git(self, *arguments):
        identity = ["-c", "user.name=Tester", "-c", "user.email=tester@example.com"]
        command = ["git", *identity, *arguments]
        return subprocess.run(command, cwd=self.root, env=self.env, check=True, capture_output=True, text=True).stdout

    def commit(self):
        self.git("add", "-A")
        self.git("commit", "-q", "-m", "Work")

    def start(self, *arguments, cwd=".", **options):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "stdin": subprocess.DEVNULL, **options}
        command = [str(BIN / "sapwood"), *map(str, arguments)]
        return subprocess.Popen(command, cwd=self.root / cwd, env=self.env, text=True, **options)

    def cli(self, *arguments, code=0, **options):
        process = self.start(*arguments, **options)
        stdout, stderr = process.communicate()
        assert process.returncode == code, f"exit {process.returncode}\n{stdout}\n{stderr}"
        assert "\nTraceback (most recent" not in f"\n{stderr}", stderr
        return subprocess.CompletedProcess(arguments, code, stdout, stderr)

    def json(self, *arguments, code=0, **options):
        return json.loads(self.cli(*arguments, "--json", code=code, **options).stdout)

    def run(self, *arguments, code=0, **options):
        return self.json("run", *arguments, code=code, **options)

    def refusal(self, *arguments):
        """What a run says when it must be refused with nothing spent or left behind."""
        message = self.cli("run", *arguments, code=2).stderr
        assert not list(self.root.glob(".sapwood/runs/*"))
        assert "sapwood/" not in self.git("for-each-ref")
        return message

    def transcripts(self, run):
        """All that any agent was sent or said."""
        import sapwood

        found = (sapwood.show(node["id"], run["run"], repo=self.root, transcripts=True) for node in run["nodes"])
        return json.dumps([each["transcripts"] for each in found])


def tried(run):
    """The attempted nodes, in the order in which they were proposed."""
    return [node for node in run["nodes"][1:] if node["status"] != "pending"]


def statuses(run):
    return [node["status"] for node in run["nodes"][1:]]


def live(project, condition):
    """The run's status, once it meets the condition."""
    import sapwood

    def holds():
        if not list(project.root.glob(".sapwood/runs/[!.]*/run.db")):
            return None
        run = sapwood.status(repo=project.root)
        return run if condition(run) else None

    return wait_for(holds)


def result_of(process, code=0):
    stdout, stderr = process.communicate()
    assert process.returncode == code, stderr
    return json.loads(stdout)


class Switch:
    """A folder outside the repository, through which a test speaks to a run's commands."""

    def __init__(self, parent):
        self.folder = parent / "switch"
        self.folder.mkdir()
        self.sandbox = {"read": [str(self.folder)]}

    def wait(self, name="on"):
        return f"sh -c 'until test -e {self.folder}/{name}; do sleep 0.05; done'"

    def is_reached(self, name="on"):
        return processes_with(f"test -e {self.folder}/{name}")

    def set(self, name="on"):
        (self.folder / name).touch()
