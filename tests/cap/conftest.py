import pytest

from tests.cap.rig import Rig


@pytest.fixture
async def rig(world):
    return Rig(world)
