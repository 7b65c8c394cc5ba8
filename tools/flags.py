"""The flags that the commands share, and what they turn into."""

import argparse
import functools
import math
import os
import re
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn, get_args

from mlsysc.compiler.messages import nearest, quoted, refusal
from mlsysc.compiler.options import RUNGS, Edit, EditKind, Options
from mlsysc.compiler.scripts import split_name
from mlsysc.compiler.source import ELF_MAGIC, Source
from mlsysc.tools.guard import UsageError

if TYPE_CHECKING:
    from mlsysc.lang import Kernel
    from mlsysc.runtime import Program

__all__ = ["UsageError"]

MAX_EXTENT = 2**31 - 1
_EDIT_HELP = {
    "insert-after": "run NEW after PASS; NEW may have options, as in mine{depth=3}",
    "insert-before": "run NEW before PASS",
    "replace": "run NEW in place of PASS",
    "skip": "leave out an optional pass",
}


class Parser(argparse.ArgumentParser):
    """Takes no abbreviations, which a later flag would break, and suggests the nearest flag."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(allow_abbrev=False, formatter_class=argparse.RawDescriptionHelpFormatter, **settings)

    def error(self, message: str) -> NoReturn:
        unknown = re.match(r"unrecognized arguments: (--[\w-]+)", message)
        guess = nearest(unknown[1], self._option_string_actions) if unknown else None
        lists = [action.option_strings[0] for action in self._actions if action.nargs == "+"]
        if lists and message.endswith("required: FILE"):
            guess = f"FILE goes before {' and '.join(lists)}, or it is taken for one more array"
        raise UsageError(f"{self.prog}: {refusal(message, guess, f'`{self.prog} --help` lists the flags')}")


class _File(argparse.Action):
    """Takes `kernels.py:name` apart, so that `file` is always a path."""

    def __call__(self, parser: Any, args: argparse.Namespace, text: Any, flag: str | None = None) -> None:
        args.file, args.kernel = split_name(text) if text else (None, None)


def add_request_flags(group: Any) -> None:
    """The flags that say what to compile for."""
    group.add_argument("--target", help="the GPU architecture, such as sm_80, sm_90a, sm_100a or sm_120")
    group.add_argument(
        "--schedule",
        action="append",
        default=[],
        metavar="KEY=VALUE,...",
        help="choices to fix, as in stages=3",
    )
    group.add_argument(
        "--rung", type=int, choices=RUNGS, metavar="1..9", help="a step of the ladder from naive to tuned"
    )
    group.add_argument(
        "--load",
        action="append",
        default=[],
        metavar="FILE.py",
        help="run a plugin, which registers passes or ops",
    )


def add_compile_flags(parser: argparse.ArgumentParser, needs_file: bool = True) -> None:
    parser.add_argument(
        "file",
        metavar="FILE",
        nargs=None if needs_file else "?",
        action=_File,
        help="MLIR, or a Python file to run for its kernel, as in kernels.py:name; - is standard input",
    )
    parser.add_argument("--json", action="store_true", help="print the results as JSON")
    group = parser.add_argument_group("compiling")
    add_request_flags(group)
    group.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="give a constant of a Python kernel, as in rows=64",
    )
    group.add_argument("--function", metavar="NAME", help="which of several functions to compile")
    group.add_argument(
        "--line-info", action="store_true", help="keep source lines in the output, for profilers"
    )
    group.add_argument(
        "--remarks", action="store_true", help="say which optimisations were given up, and why"
    )
    group.add_argument("--no-cache", action="store_true", help="neither read nor write the cache")
    group.add_argument("--no-tuning", action="store_true", help="ignore what `mlsysc tune` has recorded")
    for kind in get_args(EditKind):
        group.add_argument(
            f"--{kind}",
            dest="edits",
            action="append",
            default=[],
            type=functools.partial(Edit, kind),
            metavar="PASS" if kind == "skip" else "PASS:NEW",
            help=_EDIT_HELP[kind],
        )


def _size(text: str) -> int | list[int]:
    parts = re.split("[xX,]", text)
    if not all(re.fullmatch(r"\s*[0-9]{1,10}\s*", part) and int(part) <= MAX_EXTENT for part in parts):
        raise argparse.ArgumentTypeError(f"expected sizes below 2^31, as in 512 or 256x128x64, not {text!r}")
    return int(text) if len(parts) == 1 else [int(part) for part in parts]


def _seed(text: str) -> int:
    if not re.fullmatch("[0-9]{1,18}", text):
        raise argparse.ArgumentTypeError(f"expected a whole number that is not negative, not {text!r}")
    return int(text)


def seconds(text: str) -> float:
    """Parses a flag's value."""
    try:
        if 0 < float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"expected a positive number of seconds, not {text!r}")


def add_size_flags(parser: Any) -> None:
    parser.add_argument(
        "--size",
        type=_size,
        metavar="N[xN...]",
        help="the dynamic sizes of random inputs: one for all, or each, the result's first, as in MxNxK",
    )
    parser.add_argument(
        "--seed", type=_seed, default=0, help="for random inputs and the simulator (default 0)"
    )


def options_from(args: argparse.Namespace) -> Options:
    return Options(
        target=args.target,
        schedule=",".join(args.schedule),
        rung=args.rung,
        function=None if is_python(args.file) else args.function,
        line_info=args.line_info,
        cache=not args.no_cache,
        load=tuple(args.load),
        edits=tuple(args.edits),
        tuned=not args.no_tuning,
    )


def is_python(file: str | None) -> bool:
    return file is not None and file.endswith(".py")


def split_list(text: str) -> list[str]:
    """The pieces between commas that are outside brackets and quotes."""
    pieces, depth = [""], 0
    for token in re.findall(r"""'[^']*'|"[^"]*"|.""", text, re.DOTALL):
        depth += (token in "([{") - (token in ")]}")
        if token == "," and depth == 0:
            pieces.append("")
        else:
            pieces[-1] += token
    return [piece.strip() for piece in pieces]


def axes_from(flag: str, texts: Iterable[str], example: str) -> dict[str, list[str]]:
    """The values that each use of a flag lists for a name, as in `rows=64,128`."""
    axes: dict[str, list[str]] = {}
    for text in filter(None, texts):
        name, _, listed = text.partition("=")
        values = list(dict.fromkeys(split_list(listed)))
        if not name or not all(values) or "=" in listed:
            raise UsageError(
                refusal(f"{flag} takes one key and its values, as in {example}, not {quoted(text)}")
            )
        if name in axes:
            raise UsageError(refusal(f"{flag} names {quoted(name)} twice"))
        axes[name] = values
    return axes


def kernel_from(args: argparse.Namespace, more: Iterable[str] = ()) -> "Kernel":
    """The kernel in a Python FILE, with the constants of `--set` and `more` of that form."""
    from mlsysc.compiler import kernels

    pairs = [piece.partition("=") for text in (*args.set, *more) for piece in split_list(text)]
    for name, _, value in pairs:
        if not name.isidentifier() or not value:
            raise UsageError(refusal(f"--set takes NAME=VALUE, as in rows=64, not {quoted(name)}"))
    kernel = kernels.read(args.file, args.kernel or args.function)
    return kernels.with_constants(kernel, {name: value for name, _, value in pairs})


def source_from(args: argparse.Namespace, more: Iterable[str] = ()) -> Source:
    """FILE as MLIR. A kernel has its tuned constants."""
    if is_python(args.file):
        from mlsysc.compiler.kernels import source_of

        return source_of(kernel_from(args, more), options_from(args))
    if args.set:
        note = "--schedule sets schedule keys"
        raise UsageError(refusal("--set is for the constants of a Python kernel", note, at=args.file))
    return Source.read(args.file)


def read_source(name: str) -> Source:
    """MLIR, or the kernel of `kernels.py:name` as it stands."""
    file, kernel = split_name(name)
    if not is_python(file):
        return Source.read(file)
    from mlsysc.compiler import kernels

    return Source.of(kernels.read(file, kernel))


def is_saved(path: str | os.PathLike[str]) -> bool:
    """Whether a path names a saved program rather than IR."""
    if Path(path).suffix in (".cubin", ".json"):
        return True
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        return False
    with open(path, "rb") as file:
        return file.read(len(ELF_MAGIC)) == ELF_MAGIC


def program_from(args: argparse.Namespace) -> "Program":
    """Compile FILE, or load it if it is a saved cubin."""
    options = options_from(args)
    if not is_saved(args.file):
        from mlsysc.compiler.driver import build

        return warned(build(source_from(args), options), args)
    from mlsysc.runtime import load

    program = load(args.file)
    if options.target and options.target.lower().removesuffix("a") != program.target.removesuffix("a"):
        raise refusal(f"this cubin is for {program.target}, not {options.target}", at=args.file)
    if args.set or options != Options(
        target=options.target, cache=options.cache, tuned=options.tuned, load=options.load
    ):
        raise UsageError(
            f"{args.file}: error: a cubin is compiled already, so it takes no flags for compiling"
        )
    if options.load:  # For the simulator's instructions, and the meanings of ops.
        from mlsysc.compiler import plugins

        plugins.load(options.load)
    return program


def warned(program: "Program", args: argparse.Namespace) -> "Program":
    """Tell the user what ptxas had to say and, if they asked, what the compiler gave up."""
    from mlsysc.compiler.ptxas import concerns

    for concern in concerns(program.manifest.get("ptxas", {})):
        print(f"warning: {concern}", file=sys.stderr)
    for remark in program.remarks if args.remarks else ():
        print(remark, file=sys.stderr)
    return program


def protect_inputs(path: str | os.PathLike[str], *inputs: str | os.PathLike[str]) -> None:
    """Refuse to write over a file that the command reads."""
    if os.path.isfile(path) and any(os.path.isfile(read) and os.path.samefile(path, read) for read in inputs):
        raise refusal("the output would overwrite an input", "choose another name", at=os.fspath(path))


def write_output(path: str | os.PathLike[str] | None, content: str | bytes, *inputs: str) -> None:
    """Replace a file in one step. No path, or `-`, is standard output."""
    data = content.encode() if isinstance(content, str) else content
    if path is None or path == "-":
        sys.stdout.flush()
        sys.stdout.buffer.write(data)
    elif Path(path).is_char_device() or Path(path).is_fifo():
        Path(path).write_bytes(data)
    else:
        from mlsysc.runtime.storage import write_together

        protect_inputs(path, *inputs)
        write_together({Path(path): data})
