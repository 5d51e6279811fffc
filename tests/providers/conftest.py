import pytest
import trio.testing

from outlayd.providers.transport import Transport
from tests.providers.server import Server


@pytest.fixture
async def server(nursery):
    return await Server().start(nursery)


@pytest.fixture
async def transport():
    transport = Transport()
    yield transport
    transport.close()


@pytest.fixture
def clock():
    """Stands still until a handler lets it run, as it would otherwise outrun the sockets."""
    return trio.testing.MockClock()
