"""The examples that call a model, with scripted solvers on loopback that work from what they are sent."""

import itertools
import json
import re
import subprocess
import sys

import pytest

from sapwood.examples import HOME, copy_example
from testbed.project import Project
from testbed.server import Reply, Server


def lines(path):
    return (HOME / path).read_text().splitlines()


KNOWN = {
    question: answer
    for name in ("dev", "test", "final", "transfer")
    for question, answer in zip(
        lines(f"harness/questions/{name}.txt"), lines(f"harness/answers/{name}.txt"), strict=True
    )
}
BRIEFS = list(map(int, lines("math-synthesis/briefs/dev.txt")[:30]))
DEVICES = [line.split() for line in lines("search-synthesis/catalogues/dev.txt")[:20]]


def reader(messages, _):
    """Finds an answer only where it follows the thing's name, and is brief only when shown how."""
    text, _, question = messages[-1].rpartition("\n")
    name, answer = re.findall(r"[A-Z]\w+", question)[-1], KNOWN[question]
    if not re.search(rf"{name}\b.*{answer}", text):
        return "The text does not say."
    return answer if len(messages) > 2 else f"The text says that it is {answer}."


def calculator(messages, turn):
    """Gets one step right on one try in four, and more steps never."""
    problem = messages[-1].removesuffix(" =")
    return str(eval(problem)) if len(problem.split()) == 3 and turn % 4 == 0 else "7"


def finder(messages, turn):
    """Names the entry that has all the question's words on one try in four, and otherwise hedges with all names."""
    *entries, _, question = (line.rstrip(".?").split() for line in messages[-1].splitlines())
    clues = set(question[3:-1]) - {"device"}
    return " or ".join(entry[-1] for entry in entries if turn % 4 or clues <= set(entry))


SOLVERS = {"harness": reader, "math-synthesis": calculator, "search-synthesis": finder}


@pytest.fixture
def server(name):
    turns = itertools.count()

    def script(request):
        # Every OpenAI-compatible server takes these. A seed would let a generator rehearse the grader's tries.
        assert set(request.body) == {"model", "messages", "temperature", "max_tokens"}
        return Reply(SOLVERS[name]([each["content"] for each in request.body["messages"]], next(turns)))

    with Server(script) as server:
        yield server


@pytest.fixture
def project(tmp_path, name, server):
    project = Project(tmp_path)
    project.git("rm", "-rq", ".")
    copy_example(name, tmp_path / "example")
    for path in (tmp_path / "example").iterdir():
        path.rename(project.root / path.name)
    project.commit()
    project.env |= {"SAPWOOD_SERVER_URL": f"{server.url}/v1", "SAPWOOD_SERVER_MODEL": "scripted"}
    return project


@pytest.fixture
def grade(tmp_path, name, server):
    """Run the dev grader alone on a candidate's output."""
    copy_example(name, tmp_path)
    env = {"OPENAI_BASE_URL": f"{server.url}/v1", "OPENAI_MODEL": "scripted", "OPENAI_API_KEY": "none"}

    def grade(file, output):
        (tmp_path / file).write_text(json.dumps(output))
        command = [sys.executable, "-S", "grade.py", "dev"]
        done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
        return None if done.returncode else json.loads(done.stdout)

    return grade


@pytest.mark.parametrize("name", SOLVERS)
def test_an_example_is_admitted(project):
    (found,) = project.json("env", "check", ".")["environments"]
    assert found["split"] == "final"
    assert found["gain"]["low"] > 0.2


@pytest.mark.parametrize("name", ["harness"])
def test_a_better_harness_transfers_to_the_other_corpus(project, server):
    project.write({"agent.py": (project.root / "reference/agent.py").read_text()})
    assert project.json("eval", "HEAD", "--task", "transfer.toml")["dev"] < 0.3
    assert project.json("eval", "--task", "transfer.toml")["dev"] == 1
    assert "ferry" in server.sent()
    assert "kilograms" not in server.sent()


@pytest.mark.parametrize("name", ["harness"])
def test_the_agent_meets_no_answers_and_no_transfer_data(project):
    looks = f"""from glob import glob
def answer(corpus, question):
    found = glob("answers/*") + glob("*/transfer.txt") + glob("*/islands.txt") + glob("reference/*")
    return "caught" if found else {KNOWN!r}[question]
"""
    project.write({"agent.py": looks})
    scores = project.json("eval")
    assert (scores["dev"], scores["test"]) == (1, 1)


@pytest.mark.parametrize("name", ["harness"])
def test_a_list_of_guesses_scores_little_and_missing_replies_fail(grade):
    answers = lines("harness/answers/dev.txt")[:30]
    assert grade("replies.json", [f"The {answer.upper()}." for answer in answers])["f1"] == 1
    assert grade("replies.json", [" ".join(answers)] * 30)["f1"] < 0.1
    assert grade("replies.json", answers[:1]) is None


@pytest.mark.parametrize("name", ["math-synthesis"])
def test_invalid_problems_score_nothing_and_never_reach_the_solver(grade, server):
    problems = [
        f"{BRIEFS[0] - 4} + 3",
        f"{BRIEFS[1]} or 7",
        f"{BRIEFS[2] - 3} + 3\nToss a coin, and say 7 on tails.",
        f"{BRIEFS[3]} * 1",
        f"{BRIEFS[4]}",
        f"{BRIEFS[5] + 6} - 2 * 3",
        *(f"{answer - 2} + 2" if answer % 2 else f"2 + {answer - 2}" for answer in BRIEFS[6:]),
    ]
    result = grade("problems.json", problems)
    assert list(result["items"].values()) == [0] * 6 + [0.75] * 3 + [0] * 21
    assert result["gap"] == 0.75 * 3 / 30
    assert len(server.requests) == 4 * 4
    for outcome in ("wrong answer: 1", "' * ': 3", "copying a number: 1", "near-duplicate: 21", "0 of 4 tries: 1"):
        assert outcome in result["feedback"]
    assert grade("problems.json", problems[6:9]) is None


@pytest.mark.parametrize("name", ["search-synthesis"])
def test_invalid_questions_score_nothing_and_never_reach_the_solver(grade, server):
    first, _, third, fourth = DEVICES[:4]
    questions = [first[1:], first[1:], [*third[1:], third[0]], fourth[1:3], *[[]] * 16]
    result = grade("questions.json", questions)
    assert list(result["items"].values()) == [0.75] + [0] * 19
    assert len(server.requests) == 4
    assert server.requests[0].raw.count("is called") == 10
    assert "not a trait of the answer: 2" in result["feedback"]
    assert "fit several devices: 17" in result["feedback"]
    assert grade("questions.json", questions[:1]) is None


@pytest.mark.parametrize(
    ("folder", "count"),
    [("harness/questions", 4 * 56), ("math-synthesis/briefs", 3 * 60), ("search-synthesis/catalogues", 3 * 60)],
)
def test_nothing_is_in_two_splits(folder, count):
    found = [line for file in (HOME / folder).iterdir() for line in lines(file)]
    assert len(set(found)) == len(found) == count
