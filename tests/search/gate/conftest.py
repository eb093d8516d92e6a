import random

import pytest

from testbed.chance import SEED


@pytest.fixture
def rng():
    return random.Random(SEED)
