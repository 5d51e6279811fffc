"""The entry point: parse, run one command, and turn a refusal into a line and an exit code."""

import gc
import os
import sys
from argparse import Namespace
from contextlib import suppress
from importlib import import_module

from outlay import BadRequest, Client, OutlayError
from outlay.cli.context import FAILED, INTERRUPTED, USAGE, Context, print_json, tell
from outlay.cli.parser import parse
from outlay.display import text
from outlay_protocol.errors import Refusal


def main(arguments: list[str] | None = None) -> int:
    _prepare_streams()
    try:
        code = _run(parse(sys.argv[1:] if arguments is None else arguments))
        sys.stdout.flush()
    except KeyboardInterrupt:
        return INTERRUPTED
    except OSError as error:  # a full disk, say
        if not isinstance(error, BrokenPipeError):  # `outlay export | head`
            with suppress(OSError):
                tell(f"outlay: {text.inert(str(error))}")
        for stream in (sys.stdout, sys.stderr):  # or the exit would try to write it again
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        return FAILED
    gc.freeze()  # spares the exit a last collection
    return code


def _run(options: Namespace) -> int:
    module, _, name = options.handler.partition(".")
    handler = getattr(import_module(f"outlay.cli.{module}"), name)
    try:
        with Client() as client:
            return handler(Context(client, options)) or 0
    except (OutlayError, Refusal) as error:
        tell(f"outlay: {text.inert(error.message)}")
        if options.json:
            print_json({"error": error.message, "error_code": error.code})
        return USAGE if isinstance(error, BadRequest) or error.code == "bad_amount" else FAILED


def _prepare_streams() -> None:
    """One that is closed becomes /dev/null, before the daemon's socket can take its number."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115
        getattr(sys, name).reconfigure(errors="replace")
