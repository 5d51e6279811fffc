import pytest

from tests.confinement.support import Machine


@pytest.fixture
def machine(world):
    return Machine(world)
