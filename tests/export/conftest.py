import pytest

from policies import random_policy


@pytest.fixture
def new_policy():
    return random_policy
