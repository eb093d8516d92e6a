"""What can be checked without the `local` extra. The tests with a real model are in real_model/."""

import sys

import pytest

from sapwood.errors import UsageError
from sapwood.models.local import DEFAULT_MODEL, local_model
from sapwood.models.local.draft import Lookup


def test_a_missing_extra_names_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(UsageError, match=r'torch.*pip install "\.\[local\]"'):
        local_model(DEFAULT_MODEL, 0)


def test_the_longest_match_is_followed():
    assert Lookup([1, 2, 3, 4, 5, 9, 2, 6, 1, 2]).guess() == [3, 4, 5]
    assert Lookup([*range(40), 7, 99, *range(8)]).guess() == list(range(8, 23))


def test_new_text_gives_no_guess():
    assert Lookup([1, 2, 3]).guess() == []
