"""A daemon of any revision, which says hello and then does what the test says."""

import trio

from outlay_protocol.framing import line


async def serve(nursery, home, hello, converse):
    """Listens on the home's socket, and gives each connection to `converse`."""

    async def greet(stream):
        await stream.send_all(line(hello))
        await converse(stream)

    home.make_private()
    listening = trio.socket.socket(trio.socket.AF_UNIX)
    await listening.bind(str(home.socket))
    listening.listen()
    await nursery.start(trio.serve_listeners, greet, [trio.SocketListener(listening)])
