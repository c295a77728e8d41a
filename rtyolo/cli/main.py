"""The `rtyolo` command: finds the subcommand, and turns every ending into one line and a status."""

import os
import select
import signal
import sys
import warnings
from contextlib import suppress
from dataclasses import fields
from importlib import import_module
from typing import NoReturn

from rtyolo.cli import terminal
from rtyolo.cli.flags import Parser, flag
from rtyolo.errors import IncompleteRun, OptionError, RtyoloError
from rtyolo.settings.options import GROUPS
from rtyolo.system.progress import displayed_by

COMMANDS = ("run", "profile", "report", "demo", "build", "eval", "train", "models", "doctor")


def call(arguments: list[str]) -> int:
    """Run a command line, and return its exit status."""
    try:
        with terminal.logging_here(), displayed_by(terminal.progress_bar):
            if arguments and arguments[0] in COMMANDS:
                _subcommand(arguments[0], arguments[1:])
            else:
                _about(arguments)
    except IncompleteRun as error:  # Each loss was printed when it happened.
        return error.exit_status
    except RtyoloError as error:
        terminal.say(f"error: {_in_flags(error)}", "red")
        return error.exit_status
    except BrokenPipeError:
        if not _stdout_is_closed():
            terminal.say("error: the reader of an output's pipe has gone.", "red")
            return 1
    except (KeyboardInterrupt, SystemExit):  # The last is how --help ends.
        pass
    return 0


def _stdout_is_closed() -> bool:
    poll = select.poll()
    poll.register(1, select.POLLERR)
    return bool(poll.poll(0))


def _subcommand(name: str, arguments: list[str]) -> None:
    """Its module has `command`, and may have `add_arguments`."""
    module = import_module(f"rtyolo.cli.{name}")
    parser = Parser(prog=f"rtyolo {name}", description=module.command.__doc__)
    if hasattr(module, "add_arguments"):
        module.add_arguments(parser)
    operands = (f"{one.metavar}{'...' * (one.nargs == '*')}" for one in parser._get_positional_actions())
    parser.usage = " ".join(["%(prog)s", *operands, "[OPTIONS]"])
    module.command(**parser.read(arguments))


def _about(arguments: list[str]) -> None:
    parser = Parser(
        prog="rtyolo",
        description="Real-time YOLO on video: TensorRT on NVIDIA GPUs, ONNX Runtime on the CPU.",
    )
    parser.add_argument("--version", action="store_true", help="show the version")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND")
    for name in COMMANDS:
        commands.add_parser(name, help=import_module(f"rtyolo.cli.{name}").command.__doc__)
    if parser.read(arguments).get("version"):
        from importlib.metadata import version

        print("rtyolo", version("rtyolo"))
    else:
        parser.print_help()


def _in_flags(error: RtyoloError) -> str:
    if not isinstance(error, OptionError):
        return str(error)
    flags = {spec.name: spec.metadata.get("flag") for group in GROUPS for spec in fields(group)}
    return f"{flags.get(error.key) or flag(error.key)}: {error.problem}"


def main() -> NoReturn:
    for name in ("stdin", "stdout", "stderr"):  # If one is closed, a recording would get its number.
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, "r+"))  # noqa: SIM115
    # These pools' idle threads spin, which takes time from the codecs; our own threads fill the cores.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ.setdefault("OPENCV_FOR_THREADS_NUM", "1")
    warnings.filterwarnings("ignore", module=r"PIL\.")  # About odd EXIF tags, which we don't use.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    status = call(sys.argv[1:])
    if not terminal.threads_may_hang:
        sys.exit(status)
    with suppress(OSError):
        sys.stdout.flush()
    os._exit(status)
