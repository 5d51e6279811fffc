"""The socket, dispatch, start-up and shutdown."""
