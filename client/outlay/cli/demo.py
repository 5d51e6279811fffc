"""`outlay demo`: the real daemon, ledger and tools, in a scratch home, with a simulated model."""

import os
import signal
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import msgspec

from outlay import Client
from outlay.cli import daemon
from outlay.cli.context import FAILED, Context, tell
from outlay.display import cards, text, tree
from outlay_protocol.commands import ResumePause, StartRun, Stop, Wait
from outlay_protocol.installation import python_command, python_environment
from outlay_protocol.status import Status

PROMPT = "What is in this folder, and what is left to do?"
BUDGET = "60k"
LABEL = "Simulated model: scripted, free, and on this machine only. All else is real."
PACE_S = 0.6  # for each reply, so that a person can watch
CONFIG = """\
model = "simulated/demo"

[providers.simulated]
base_url = "http://127.0.0.1:{port}/v1"

[models."simulated/demo"]
usd_per_million = {{ input = 3, output = 15 }}
"""


class Bill(msgspec.Struct):
    calls: int
    tokens: int


def demo(context: Context) -> int:
    live = context.at_terminal and not context.options.json
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    tell(f'{LABEL}\n\n$ outlay run "{PROMPT}" --budget {BUDGET}\n')
    provider = python_command("outlayd.providers.simulated", str(PACE_S if live else 0))
    with subprocess.Popen(
        provider,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        cwd="/",
        env=python_environment(os.environ),
        start_new_session=True,
    ) as process:
        assert process.stdout is not None
        with _scratch_client(int(process.stdout.readline())) as client:
            status = client.call(
                StartRun(prompt=PROMPT, directory=context.directory, tokens=BUDGET)
            )
            status = _watch(client, status) if live else _choose_alone(context, client, status)
        bill = msgspec.json.decode(process.communicate()[0], type=Bill)
    report = {"simulated": True, "provider_bill": bill, "status": status}
    context.report(report, lambda _: _comparison(bill, status))
    return FAILED if status.state == "failed" else 0


@contextmanager
def _scratch_client(port: int) -> Iterator[Client]:
    """It sees none of the person's keys, config or sessions."""
    environment = {name: os.environ[name] for name in ("PATH", "HOME") if name in os.environ}
    with (
        tempfile.TemporaryDirectory(prefix="outlay-demo-") as folder,
        Client(folder, environment=environment) as client,
    ):
        client.home.config.write_text(CONFIG.format(port=port))
        try:
            yield client
        finally:
            daemon.stop(client.home)


def _watch(client: Client, status: Status) -> Status:
    from outlay.cli.foreground.live import watch

    with suppress(KeyboardInterrupt):
        watch(client, status.session, status.run, banner=LABEL)
    client.call(Stop(session=status.session))
    return client.call(Wait(session=status.session))


def _choose_alone(context: Context, client: Client, status: Status) -> Status:
    while (status := client.call(Wait(session=status.session))).pause:
        tell(f"{tree.lines(status.runs, 20)}\n\n{cards.pause_text(status.pause)}\n")
        tell(f"There is no terminal, so the demo chooses: {cards.CHOICES['continue']}.\n")
        client.call(ResumePause(pause=status.pause.id, choice="continue"))
    if not context.options.json:
        print(cards.work(status), flush=True)
    tell(
        "\n".join(["", tree.lines(status.runs, 20), *cards.remarks(status), cards.summary(status)])
    )
    return status


def _comparison(bill: Bill, status: Status) -> str:
    account = status.budget.session
    estimated = account.estimated.tokens
    cut = f"of which {estimated:,} estimated, for calls that were cut off" if estimated else ""
    rows = [
        [
            "The simulated provider's own bill",
            f"{bill.tokens:>9,} tokens",
            f"in {bill.calls} calls",
        ],
        ["Outlay's ledger", f"{account.used.tokens:>9,} tokens", cut],
        [
            "The cap",
            f"{account.limits.tokens:>9,} tokens",
            f"{BUDGET}, plus any raise",
        ],
    ]
    return f"\n{text.table(rows)}"
