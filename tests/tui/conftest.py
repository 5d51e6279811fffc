import pytest

from tests.tui.rig import Rig


@pytest.fixture
async def rig(world):
    return Rig(world)
