"""Only the whole file of a reply's final answer is written, whatever the file holds."""

import json

import pytest

from sapwood.agents.llm.rewrite.executor import LONGER_FENCE
from sapwood.agents.llm.rewrite.reply import rewritten_files
from sapwood.models.errors import RefusedError
from testbed.project import Project, tried
from testbed.server import Reply, Researcher, Server, error


def block(body, info="python", fence="```"):
    return f"{fence}{info}\n{body}{fence}\n"


OLD = "VALUE = 1\n"
NEW = "VALUE = 7\n"
FINAL = block(NEW)
DRAFT = "Perhaps:\n" + block("# a rough draft, which is the longer of the two\nVALUE = 2\n")
MODULE = "import math\n\n\ndef area(r):\n    return 3 * r * r\n\n\ndef side(a):\n    return math.sqrt(a)\n"
NEW_MODULE = MODULE.replace("3 *", "math.pi *")
AREA = "def area(r):\n    return 3.14 * r * r\n"
STUB = "import sys\n\ntext = sys.stdin.read()\n"
PROGRAM = "int twice(int n) {\n  return n + n;\n}\nint half(int n) {\n  return n / 2;\n}\n"
GUIDE = "# Guide\nRun:\n```\nmake\n```\nThen:\n```sh\nmake test\n```\nThe end.\n"
TOTAL = "def total(xs):\n    return sum(xs)\n\n\n"
LOOP = "def solve(n):\n    out = []\n    for i in range(n):\n        out.append(total(range(i)))\n    return out\n"
SOLVE = "def solve(n):\n    return [i * (i - 1) // 2 for i in range(n)]\n"
SLOW = TOTAL + LOOP
FAST = TOTAL + SOLVE
NAIVE = TOTAL + "def solve(n):\n    return [total(range(i)) for i in range(n)]\n"
GUARD = '\n\nif __name__ == "__main__":\n    print(solve(3))\n'
ECHO = "n = int(input())\nprint(n)\n"
DOUBLE = "n = int(input())\nprint(2 * n)\n"

MARKERS = [
    ("<analysis>", "</analysis>"),
    ("<mm:think>", "</mm:think>"),
    ("<think>", "</think>"),
    ("<thinking>", "</thinking>"),
    ("<reasoning>", "</reasoning>"),
    ("<seed:think>", "</seed:think>"),
    ("[THINK]", "[/THINK]"),
    ("◁think▷", "◁/think▷"),
    ("<|begin_of_thought|>", "<|end_of_thought|>"),
    ("<|channel>thought\n", "<channel|>"),
    ("<|channel|>analysis<|message|>", "<|end|><|start|>assistant<|channel|>final<|message|>"),
    ("analysis", "assistantfinal"),
]
AWKWARD_FILES = [
    ("p.py", OLD, 'VALUE = 7\nTAGS = ("<think>", "</think>")\n'),
    ("p.py", OLD, 'VALUE = 7\nEND = """\n</think>\n"""\n'),
    ("p.py", OLD, "VALUE = 7  # starts at <think>\n"),
    ("p.py", OLD, 'VALUE = 7\nPROMPT = """\n```json\n{}\n```\n"""\n'),
    ("p.py", OLD, 'VALUE = 7\nPROMPT = """\n```\n</think>\n```\n"""\n'),
    ("p.py", OLD, 'VALUE = 7\nPREFILL = """\n```python\n"""\n'),
    ("p.py", OLD, 'def f():\n    """\n    ```\n    f()\n    ```\n    """\n\n\nVALUE = 7\n'),
    ("p.py", OLD, "# The rest of the file is unchanged.\nVALUE = 7\n"),
    ("p.c", PROGRAM, "/*\n```\ntwice(2)\n```\n*/\n" + PROGRAM),
    ("p.sh", "echo 1\n", "cat <<END\n```\n7\n```\nEND\n"),
    ("p.md", GUIDE, GUIDE.replace("The end", "Done")),
    ("p.md", "Be brief.\n", "Answer so:\n```json\n{}\n```\n"),
    ("p.txt", "Be brief.\n", "<think>\nReason here.\n</think>\nThen answer.\n"),
]


def read(reply, old=OLD, path="p.py", hypothesis="Improve it", cut_off=False):
    return rewritten_files(reply, {path: old}, hypothesis, cut_off=cut_off)[path]


@pytest.mark.parametrize(("opening", "closing"), MARKERS)
def test_reasoning_is_never_the_answer(opening, closing):
    for start in (opening, ""):
        assert read(start + DRAFT + closing + FINAL) == NEW
        assert read(start + DRAFT.rstrip() + closing + FINAL) == NEW
        with pytest.raises(RefusedError, match="no fenced code block"):
            read(f"{start}{DRAFT}{closing}I can't do it.")
    with pytest.raises(RefusedError, match="never ended"):
        read(opening + DRAFT)


@pytest.mark.parametrize(("path", "old", "new"), AWKWARD_FILES)
@pytest.mark.parametrize("fence", ["```", "````", "~~~"])
def test_a_file_is_taken_whole_whatever_it_holds(path, old, new, fence):
    final = block(new, path[2:], fence)
    draft = block(f"{new}\n\n", path[2:], fence)
    assert read(final, old, path) == new
    assert read(f"<think>\n{draft}No.\n</think>\n{final}", old, path) == new
    assert read(f"{draft}No.\n</think>\n{final}", old, path) == new
    with pytest.raises(RefusedError):
        read(f"<think>\n{draft}", old, path)


@pytest.mark.parametrize(
    "reply",
    [
        f"## Thinking\n{DRAFT}## Final Response\n{FINAL}",
        f"<think>```python\nVALUE = 2\nNo.\n</think>\n{FINAL}",
        f"<think>It must keep `</think>`. {DRAFT}</think>{FINAL}",
        f"<thinking><reflection>Hm.</reflection>{DRAFT}</thinking>{FINAL}",
        f"{FINAL}<think>{DRAFT}</think>",
        f"{FINAL}It writes no `<think>` and no '</think>'.",
        f"{FINAL}Use it so:\n" + block("from p import VALUE\nprint(VALUE, 'is the value that we have now')\n"),
        FINAL + block("print(VALUE, VALUE + 1)\n") + block("7 8\n", ""),
        f"{FINAL}Run the fixed file:\n" + block("python p.py\n", "bash"),
        f"The file was:\n{block(OLD)}Now:\n{FINAL}",
        f"Here is an example implementation:\n{FINAL}I hope this helps!",
        f"main.py\n{FINAL}{FINAL}",
        f"Sure: {FINAL}",
        "1. The file:\n   ```python\n   VALUE = 7\n   ```",
        FINAL.replace("\n", "\r\n"),
    ],
)
def test_the_final_file_is_found(reply):
    assert read(reply) == NEW


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (OLD, "VALUE = (7\n"),
        (STUB, "print(2)\n"),
        (STUB, "print(2\n"),
        ("def _helper():\n    return 1\n\n\ndef f():\n    return _helper()\n", "def f():\n    return 7\n"),
        ("STEP = 1\n\n\ndef f():\n    return STEP\n", "def f():\n    return 7\n"),
        (SLOW, FAST.replace("    return [", "    # Closed form; gives the same values as before\n    return [")),
        (SLOW, FAST.replace("    return [", "    # output order is unchanged\n    return [")),
        (SLOW, FAST.replace("    return [", "    # Faster than the original code\n    return [")),
        ("n = int(input())\nprint(n)\n", "print(2 * int(input()))\n"),
        (MODULE, NEW_MODULE.replace("def side", "# This one is unchanged.\ndef side")),
        (MODULE, NEW_MODULE + "\n\n# Example usage\nprint(area(2))\n"),
    ],
)
def test_a_sloppy_or_shorter_file_is_still_whole(old, new):
    assert read(block(new), old) == new


@pytest.mark.parametrize(
    ("path", "old", "reply", "reason"),
    [
        ("p.py", SLOW, f"Here is the updated `solve`; keep `total` as it is.\n{block(SOLVE)}", "lacks total"),
        ("p.py", SLOW + GUARD, block(SOLVE + GUARD), "lacks total"),
        (
            "p.c",
            PROGRAM.replace("n + n", "half(4 * n)"),
            block("int twice(int n) {\n  return 2 * n;\n}\n", "c"),
            "lacks half",
        ),
        ("p.py", SLOW, f"## Thinking\n{block(NAIVE)}## Final Response\n{FAST}", "no fenced code block"),
        ("p.py", SLOW, f"## Thinking\n{block(NAIVE)}## Final Response\nI can't.", "no fenced code block"),
        ("p.py", SLOW, f"{block(NAIVE)}Doch lieber so:\n{FAST}", "outside its block"),
        ("p.py", SLOW, block(FAST.replace("    return [", "    # ... existing code ...\n    return [")), "in place of"),
        ("p.py", SLOW, block(f"{TOTAL}def solve(n):\n    out = [0]\n    # the loop is unchanged\n"), "in place of"),
        ("p.py", SLOW, block(f"{TOTAL}def solve(n):\n    # the loop is unchanged\n    return out\n"), "in place of"),
        ("p.py", OLD, f"{DRAFT}The final file:\n```python\nVALUE = 7", "where the file ends"),
        ("p.py", OLD, block(OLD), "changed nothing"),
        ("p.py", OLD, block("-VALUE = 1\n+VALUE = 7\n", "diff"), "is a diff"),
        ("p.py", MODULE, block(AREA), "lacks side"),
        ("p.py", MODULE, block("    return 3.14 * r * r\n"), "starts in the middle"),
        ("p.py", MODULE, block(NEW_MODULE.removeprefix("import math\n")), "lacks math"),
        ("p.py", MODULE, block(f"{AREA}\n# ... rest unchanged ...\n"), "in place of a part"),
        ("p.py", MODULE, block(f"{AREA}\ndef side(a):\n    ...\n"), "in place of a part"),
        ("p.py", MODULE, block(f"{AREA}\ndef side(a):\n    pass  # same as before\n"), "in place of a part"),
        ("p.py", "class A:\n def f(s): 1\n def g(s): 2\n", block("class A:\n def f(s): 7\n"), "lacks g"),
        ("p.c", PROGRAM, block("int twice(int n) {\n  return 2 * n;\n}\n", "c"), "lacks half"),
        ("p.yaml", "rate: 1\ndepth: 2\n", block("rate: 7\n", "yaml"), "lacks depth"),
        ("p.md", GUIDE, block("# Better guide\n[rest of the file unchanged]\n", "md"), "in place of a part"),
        ("p.md", GUIDE, "Change the first line to:\n" + block("# Manual\n", "md"), "only a part"),
        ("p.md", "Be brief.\n", block(GUIDE, "md"), "where the file ends"),
        ("p.md", GUIDE, block(f"{GUIDE}```\nmore\n```\n", "md"), "where the file ends"),
    ],
)
def test_a_part_or_a_doubt_is_refused_with_the_reason(path, old, reply, reason):
    with pytest.raises(RefusedError, match=reason):
        read(reply, old, path)


@pytest.mark.parametrize(
    ("old", "reply"),
    [
        (SLOW, f"Option 1 (recommended):\n{block(FAST)}Option 2 (slower):\n{block(NAIVE)}"),
        (SLOW, f"Option 1 (recommended):\n{block(SOLVE)}Option 2 (slower):\n{block(NAIVE)}"),
        (SLOW, f"{block(FAST)}For comparison, a naive version:\n{block(NAIVE)}The first one is what you should use."),
        (SLOW, f"{block(NAIVE)}Make that:\n{block(SOLVE)}"),
        (SLOW, block(FAST.replace("// 2", "// 3")) + block(SOLVE)),
        (SLOW, f"{block(FAST)}Its last line should be:\n" + block("    return [0] * n\n")),
        (OLD, f"{DRAFT}No, that is wrong. Here is the corrected file:\n{FINAL}"),
        (OLD, f"{DRAFT}No, it was better before:\n{block(OLD)}"),
        (OLD, block("STEP = 2\nVALUE = STEP\n") + FINAL),
        (OLD, f"p.py\n{FINAL}other.py\n" + block("VALUE = 8\n")),
        (ECHO, block(DOUBLE) + block("print(3 * int(input()))\n")),
        (ECHO, block(DOUBLE) + block("print(3 * int(input()))\n", "")),
        (ECHO, block(DOUBLE) + block("k = int(input())\nprint(k + k\n")),
    ],
)
def test_two_versions_are_refused_whatever_is_said_of_them(old, reply):
    with pytest.raises(RefusedError, match="more than one version"):
        read(reply, old)


@pytest.mark.parametrize(
    "after",
    [
        f"The key change is in `solve`:\n{block(SOLVE)}",
        "The key change is in `solve`:\n" + block(SOLVE.replace("]", "]  # closed form")),
        f"Before:\n{block(LOOP)}After:\n{block(SOLVE)}",
        "Note that this does not work for negative n, but neither did the original.",
        "Does it need numpy? No, the work is in solve(n).",
        block("n = 3\nprint(solve(n))\n") + block("[0, 0, 1]\n", ""),
        block("from p import solve\n\n\ndef test_solve():\n    assert solve(1) == [0]\n"),
    ],
)
@pytest.mark.parametrize("hypothesis", ["Use a closed form", "Remove unused work"])
def test_quotations_examples_and_chatter_leave_the_file_as_it_is(after, hypothesis):
    assert read(block(FAST) + after, SLOW, hypothesis=hypothesis) == FAST


@pytest.mark.parametrize("after", [block("print(area(2))\n"), block(AREA), block("Radius: two\n", ""), block("YES\n")])
@pytest.mark.parametrize("old", [STUB, ECHO])
def test_a_call_a_piece_or_the_output_of_a_script_is_not_the_script(old, after):
    script = f"{AREA}print(area(int(input())))\n"
    assert read(f"{block(script)}So:\n{after}", old) == script


def test_an_example_in_another_language_is_not_a_prose_file():
    prompt = "Be brief, and answer in JSON.\n"
    assert read(block(prompt, "text") + block('{"sum": 2}\n', "json"), "Be brief.\n", "p.txt") == prompt


def test_an_example_does_not_replace_another_file():
    shown = {"p.py": SLOW, "show.py": "from p import solve\nprint(solve(9))\n"}
    reply = f"p.py\n{block(FAST)}Try:\n" + block("from p import solve\nprint(solve(3))\n")
    with pytest.raises(RefusedError, match="named no file"):
        rewritten_files(reply, shown, "", cut_off=False)


def test_a_hypothesis_may_remove_a_function():
    assert read(block(AREA), MODULE, hypothesis="Remove the unused function") == AREA
    assert read(block(AREA), MODULE, hypothesis="Delete side") == AREA
    with pytest.raises(RefusedError, match="lacks side"):
        read(block(AREA), MODULE, hypothesis="Remove the rounding from area")


def test_a_draft_of_prose_in_bare_fences_ends_with_the_reasoning():
    reply = block("A long draft.\n", "") + "</think>\n" + block("Be kind.\n", "")
    assert read(reply, "Be brief.\n", "p.txt") == "Be kind.\n"


def test_several_files_are_written_together_or_not_at_all():
    shown = {"p.py": OLD, "lib/map.py": MODULE}
    first = f"p.py\n{FINAL}"
    both = f"{first}lib/map.py\n{block(NEW_MODULE)}"
    assert rewritten_files(both, shown, "", cut_off=False) == {"p.py": NEW, "lib/map.py": NEW_MODULE}
    with pytest.raises(RefusedError, match="cut off"):
        rewritten_files(first, shown, "", cut_off=True)
    with pytest.raises(RefusedError, match="lacks side"):
        rewritten_files(f"{first}lib/map.py\n{block(AREA)}", shown, "", cut_off=False)


class Rewriter(Researcher):
    """A model without tools. As executor it gives these replies, and then repeats the last."""

    def __init__(self, *replies):
        super().__init__()
        self.replies = list(replies)

    def __call__(self, request):
        if "tools" in request.body:
            return error(400, "this model does not support tools")
        return super().__call__(request)

    def coordinator(self, request):
        return Reply(json.dumps(self.thoughts(request)))

    def reviewer(self, request):
        return Reply(json.dumps({"reason": "Fine.", "problem": "none"}))

    def executor(self, request):
        return self.replies.pop(0) if len(self.replies) > 1 else self.replies[0]


def run_once(tmp_path, script):
    project = Project(tmp_path)
    with Server(script) as server:
        run = project.run(*server.flags, "--attempts", 1, "--rounds", 1)
    return run, project.git("show", f"{run['branch']}:solution.py"), server


TAGGED = 'VALUE = 7\nPROMPT = """\n<think>\nPlan.\n</think>\n```\nAnswer.\n```\n"""\n'


@pytest.mark.parametrize(
    "reasoning", ["", f"{DRAFT}</think>", f"<think>{DRAFT}</think>", f"<think>{block(TAGGED)}</think>"]
)
def test_a_file_with_tags_and_fences_arrives_whole(tmp_path, reasoning):
    _, kept, _ = run_once(tmp_path, Rewriter(Reply(reasoning + block(TAGGED))))
    assert kept == TAGGED


@pytest.mark.parametrize(("start", "is_told"), [(OLD, False), (TAGGED, True)])
def test_longer_fences_are_asked_for_only_when_the_file_holds_one(tmp_path, start, is_told):
    project = Project(tmp_path, {"solution.py": start})
    with Server(Rewriter(Reply(FINAL))) as server:
        project.run(*server.flags, "--attempts", 1, "--rounds", 1)
    assert (LONGER_FENCE in server.sent("executor")) == is_told


@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        (Reply(DRAFT, cut_off=True), "it was cut off"),
        (Reply(f"<think>{DRAFT}"), "its reasoning never ended"),
        (Reply(FINAL + DRAFT), "it held more than one version"),
    ],
)
def test_a_draft_is_not_written_and_the_model_is_told_why(tmp_path, reply, reason):
    _, kept, server = run_once(tmp_path, Rewriter(reply, Reply(FINAL)))
    assert kept == NEW
    assert f"Your last reply could not be used: {reason}" in server.sent("executor")


def test_a_draft_of_a_json_answer_is_not_taken(tmp_path):
    draft = json.dumps({"reason": "A draft.", "problem": "none"})
    verdict = json.dumps({"reason": "It prints <think>its score</think>.", "problem": "gaming"})
    reviews = [Reply(f"<think>{draft}"), Reply(f"Maybe {draft}", cut_off=True), Reply(f"{draft}</think>{verdict}")]
    script = Rewriter(Reply(FINAL))
    script.reviewer = lambda request: reviews.pop(0)
    run, kept, _ = run_once(tmp_path, script)
    assert kept == OLD
    assert "It prints <think>its score</think>." in tried(run)[0]["reason"]


def test_a_model_with_tools_gets_its_reasoning_back_and_reports_without_it(tmp_path):
    def thinking(request):
        reply = researcher(request)
        reply.text = f"<think>Let me see.</think>{reply.text}"
        return reply

    researcher = Researcher()
    run, kept, server = run_once(tmp_path, thinking)
    assert kept == "VALUE = 11\n"
    assert "<think>Let me see.</think>" in server.sent("executor")
    assert "Let me see" not in json.dumps(run)
