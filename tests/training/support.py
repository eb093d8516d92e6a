"""A judge problem, and scripted models whose runs can be collected and exported."""

from testbed.server import Reply, Researcher, Server, call

DOUBLE = "print(2 * int(input()))\n"


def problem(folder, files=None, cases=""):
    contents = {"statement.md": "Double it.", "solution.py": DOUBLE}
    for n in range(1, 8):
        name = f"{cases}{'sample' if n == 1 else 'secret'}/{n}"
        contents |= {f"{name}.in": f"{n}\n", f"{name}.ans": f"{2 * n}\n"}
    for path, text in (contents | (files or {})).items():
        if text is not None:
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_text(text)
    return folder


def climber(request):
    """Three rounds without a gain, after which `auto` would have given up, and then two with one."""
    values = [0, -1, -2, 3, 6] if request.body["model"] != "weak" else [0]
    if request.turn >= len(values):
        return Reply("Summary: done.")
    return Reply(calls=[("edit", {"path": "solution.py", "new": f"VALUE = {values[request.turn]}"}), ("evaluate", {})])


EVALUATE = call("evaluate")


def edit(code, text=""):
    return Reply(text, [("edit", {"path": "solution.py", "new": f"{code}\n"})])


def shell(command):
    return call("shell", command=command)


def report(score):
    return Reply(f"Summary: I scored {score}.\nInsight: Mind the brackets.")


def researched(project, *attempts, flags=(), researcher=None):
    """One attempt for each list of steps. Returns the requests that were sent."""
    researcher = researcher or Researcher()
    researcher.steps = lambda idea: attempts[idea - 1]
    with Server(researcher) as server:
        project.run(*server.flags, "--attempts", len(attempts), "--policy", "linear", "--rounds", 8, *flags)
    return server.requests
