"""The reference pages say what the code does."""

import re
import tomllib
from pathlib import Path

import click
import pytest

from sapwood.cli.main import cli
from sapwood.task.load import build_task, known_keys
from sapwood.task.schema import BudgetSection, ResourcesSection, SearchSection

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]


def first_column(page, pattern):
    return set(re.findall(rf"^\| `{pattern}", (ROOT / "docs" / page).read_text(), re.MULTILINE))


def test_every_key_is_documented_and_no_other():
    keys = {re.sub(r"^(coordinator|executor)\.", "ROLE.", key) for key in known_keys() if ".price." not in key}
    sections = {key.partition(".")[0] for key in known_keys() if "." in key}
    assert first_column("task.md", r"((?:ROLE|[a-z])[a-z_.]*)`") == keys - sections


def test_every_command_is_documented_and_each_budget_or_search_key_has_a_flag():
    assert first_column("commands.md", r"sapwood (\w+)") == set(cli.commands)
    keys = {key for section in (BudgetSection, SearchSection, ResourcesSection) for key in section.model_fields}
    assert keys - {"episode"} <= {flag.name for flag in cli.commands["run"].params}


def commands(group=cli, prefix=""):
    for name, command in group.commands.items():
        yield prefix + name, command
        if isinstance(command, click.Group):
            yield from commands(command, f"{name} ")


def options(command):
    """Each option's spellings."""
    return [{*each.opts, *each.secondary_opts} for each in command.params if isinstance(each, click.Option)]


def test_every_flag_is_documented_and_no_other():
    listed = {}
    table = (ROOT / "docs/commands.md").read_text().partition("## Flags")[2].partition("\n## ")[0]
    for names, cell in re.findall(r"^\| (.+?) \| (.+) \|$", table, re.MULTILINE):
        flags = set(re.findall(r"--[\w-]+", cell)).union(*map(listed.get, re.findall(r"[A-Z]+", cell)))
        listed |= dict.fromkeys(names.split(", "), flags)
    for name, command in commands():
        real, said = [each for each in options(command) if each != {"--json"}], listed.get(name, set())
        assert said <= set().union(*real) and all(each & said for each in real), name


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_in_the_docs_use_real_flags(page):
    known = dict(commands())
    for first, second, rest in re.findall(
        r"(?:^|`)sapwood ([a-z]+)( [a-z]+(?= |$)|)([^`#|\n]*)", page.read_text(), re.M
    ):
        command = known.get(first + second) or known[first]
        used = re.findall(r"(?<!\S)--?[a-z][\w-]*", re.sub(r"\".*?\"|'.*?'", "", rest))
        assert set(used) <= {"--help"}.union(*options(command)), first + second + rest


def test_the_table_of_methods_names_real_modules_and_tests():
    rows = re.findall(r"\| `([\w/.]+)` \| `(\w+)` \|", (ROOT / "docs/methods.md").read_text())
    tests = "".join(path.read_text() for path in ROOT.glob("tests/**/test_*.py"))
    assert len(rows) > 20
    for module, test in rows:
        assert (ROOT / "src/sapwood" / module).exists() and f"def test_{test}" in tests, (module, test)


def test_the_readmes_task_is_valid():
    text = re.search(r"```toml\n(.*?)```", PAGES[0].read_text(), re.DOTALL)[1]
    assert build_task(tomllib.loads(text), {}, "the README").evaluate.test


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#\s]*)(?:#([^)]*))?\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]
