"""The `mlsysc` command: picks a subcommand, and imports only that one."""

import os
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import NoReturn

import mlsysc
from mlsysc.compiler.messages import nearest, quoted, refusal
from mlsysc.tools.flags import Parser
from mlsysc.tools.guard import UsageError, guarded, reporting

COMMANDS = {
    "run": "run a program on a GPU or the simulator, and check its results",
    "bench": "time a program on a GPU, beside cuBLAS",
    "tune": "find the fastest schedule on a GPU, for later compiles to use",
    "estimate": "predict a program's time on a Hopper card, with no card",
    "explain": "write a page that shows what each pass did",
    "profile": "trace each role's work and waits, for Perfetto",
    "bisect": "find the pass that breaks a program",
    "fuzz": "check the compiler, and your passes, on random programs",
    "export": "write a program for use from C",
    "report": "check and time this card's target, and write a report",
    "doctor": "check the installation",
}
"""Each is a module of this package with `add_arguments(parser)` and `main(args)`."""


def _refuse_late_command(file: str | None) -> None:
    """A command that follows a flag would be taken for FILE."""
    if file in COMMANDS and not os.path.isfile(file):
        note = f"write `mlsysc {file} ...`, with the flags after it"
        raise UsageError(f"mlsysc: {refusal(f'the command {file} must come first', note)}")


def _dispatch(argv: Sequence[str]) -> int:
    if argv and argv[0] == "help" and not os.path.exists("help"):
        argv = [*argv[1:2], "--help"]
    first = argv[0] if argv else ""
    if first in COMMANDS:
        command = import_module(f"mlsysc.tools.{first}")
        parser = Parser(prog=f"mlsysc {first}", description=command.__doc__)
        argv = argv[1:]
    else:
        if first.isalpha() and not os.path.exists(first):
            note = f"the commands are {', '.join(COMMANDS)}; `mlsysc FILE` compiles"
            raise UsageError(
                refusal(f"{quoted(first)} is not a command or a file", nearest(first, COMMANDS), note)
            )
        command = import_module("mlsysc.tools.compile")
        listed = "".join(f"\n  mlsysc {name:<10}{purpose}" for name, purpose in COMMANDS.items())
        parser = Parser(
            prog="mlsysc",
            usage="mlsysc FILE [flags]\n       mlsysc COMMAND ...",
            description=f"{command.__doc__}\ncommands, each with its own --help:{listed}",
        )
        parser.add_argument("--version", action="version", version=f"mlsysc {mlsysc.__version__}")
    command.add_arguments(parser)
    if first not in COMMANDS:
        _refuse_late_command(parser.parse_known_args(argv)[0].file)
    return int(command.main(parser.parse_args(argv)))


def run(argv: Sequence[str]) -> int:
    """Run a command line in this process, and give its exit status."""
    return reporting(lambda: _dispatch(argv))


def main() -> NoReturn:
    guarded(lambda: _dispatch(sys.argv[1:]))


if __name__ == "__main__":
    main()
