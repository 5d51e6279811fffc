"""The daemon itself."""

import time
from contextlib import suppress

import msgspec

from outlay import Client, DaemonUnavailable
from outlay.cli.context import Context, tell
from outlay.display import text
from outlay_protocol import __version__
from outlay_protocol.commands import DaemonStatus, GetDaemonStatus, Shutdown
from outlay_protocol.paths import Home

POLL_S = 0.02


def daemon(context: Context) -> None:
    action = context.options.action
    home = context.client.home
    if action == "install":
        from outlay.cli.service import install

        install(context)
        return
    stopped = action in ("stop", "restart") and stop(home, restarting=action == "restart")
    found = context.call(GetDaemonStatus()) if action in ("start", "restart") else _running(home)
    words = "Stopped the daemon." if stopped and not found else _in_words(found)
    report = {"running": bool(found), "pid": None, "socket": str(home.socket)}
    context.report(report | (msgspec.to_builtins(found) or {}), lambda _: words)


def stop(home: Home, *, restarting: bool = False) -> bool:
    """Returns once it has exited, and whether it was running."""
    found = _running(home)
    if found is None:
        return False
    if found.calls_in_flight:
        tell(f"Letting {text.counted(found.calls_in_flight, 'model call')} finish…")
    with Client(home, start=False) as client, suppress(DaemonUnavailable):
        client.call(Shutdown(restarting=restarting))
        while client.hello().pid == found.pid:  # it gives up its socket last
            time.sleep(POLL_S)
    return True


def _running(home: Home) -> DaemonStatus | None:
    try:
        with Client(home, start=False) as client:
            return client.call(GetDaemonStatus())
    except DaemonUnavailable as error:
        if error.code in ("not_running", "stopped"):
            return None
        raise


def _in_words(found: DaemonStatus | None) -> str:
    if found is None:
        return "The daemon is not running."
    calls = f"{found.calls_in_flight} of {text.counted(found.parallel, 'model call')} in flight"
    version = f"{found.version}, protocol revision {found.revision}"
    if found.version != __version__:
        version += f"; `outlay daemon restart` makes it {__version__}"
    rows = [
        ["pid", str(found.pid)],
        ["version", version],
        ["work", f"{text.counted(found.live_trees, 'live tree')}, {calls}"],
        ["socket", found.socket],
        ["log", found.log],
    ]
    return text.inert(text.table(rows))
