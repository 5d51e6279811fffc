"""The entry point: parse, run one command, and turn a refusal into a line and an exit code."""

import gc
import os
import sys
from importlib import import_module

from outlay import BadRequest, Client, OutlayError
from outlay.cli.context import FAILED, INTERRUPTED, USAGE, Context
from outlay.cli.parser import parse
from outlay_protocol.errors import Refusal


def main(arguments: list[str] | None = None) -> int:
    options = parse(sys.argv[1:] if arguments is None else arguments)
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="replace")  # type: ignore[union-attr]
    module, _, name = options.handler.partition(".")
    handler = getattr(import_module(f"outlay.cli.{module}"), name)
    with Client() as client:
        context = Context(client, options)
        try:
            code: int = handler(context) or 0
            sys.stdout.flush()
        except (OutlayError, Refusal) as error:
            context.complain(error.code, error.message)
            return USAGE if isinstance(error, BadRequest) or error.code == "bad_amount" else FAILED
        except KeyboardInterrupt:
            return INTERRUPTED
        except BrokenPipeError:  # `outlay export | head`
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return FAILED
    gc.freeze()  # spares the exit a last collection
    return code
