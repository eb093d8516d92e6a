"""The types of the API's keywords name the same keys as the code that reads them."""

import pytest

from sapwood.api.init import InitFlags
from sapwood.api.train import TrainSettings
from sapwood.cli.main import cli
from sapwood.errors import UsageError
from sapwood.task.load import build_task
from sapwood.task.overrides import BudgetOverrides, Overrides, ResourcesOverrides, SearchOverrides
from sapwood.task.schema import FLAG_SECTIONS

TYPES = {"budget": BudgetOverrides, "search": SearchOverrides, "resources": ResourcesOverrides}


def flags(command):
    return {flag.name for flag in cli.commands[command].params} - {"as_json", "verbose"}


@pytest.mark.parametrize("section", FLAG_SECTIONS)
def test_a_sections_type_has_its_keys(section):
    assert TYPES[section].__optional_keys__ == set(FLAG_SECTIONS[section].model_fields)


def test_each_flag_that_is_passed_on_as_a_keyword_is_typed():
    assert Overrides.__optional_keys__ - {"episode"} == flags("run") - {"task"}
    assert InitFlags.__optional_keys__ - {"inputs"} == flags("init") - {"repo", "force", "yes"}
    assert TrainSettings.__optional_keys__ == flags("train") - {"data", "output", "mix", "validation"}


@pytest.mark.parametrize("value", [[5], {"a": 5}, object()], ids=["list", "table", "object"])
def test_a_keyword_of_the_wrong_type_is_refused_in_words(value):
    table = {"goal": "-", "direction": "maximize", "evaluate": {"dev": "-"}}
    for name in Overrides.__annotations__:
        with pytest.raises(UsageError, match="Please fix"):
            build_task(table, {name: value}, "sapwood.toml")
