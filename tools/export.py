"""Write MLIR or a saved cubin as a C source and header that need only the CUDA driver."""

import argparse
import json
from pathlib import Path

from mlsysc.tools import flags


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_compile_flags(parser)
    parser.add_argument(
        "--output",
        "-o",
        metavar="FILE.c",
        help="the source; the header follows it (default: FILE's name, here)",
    )
    parser.add_argument(
        "--prefix", metavar="NAME", help="how the C names start (default: the function's name)"
    )


def main(args: argparse.Namespace) -> int:
    from mlsysc.runtime.export import default_prefix, export

    program = flags.program_from(args)
    stem = default_prefix(program.name) if args.file == "-" else Path(args.file).stem
    source, header, prefix = export(program, Path(args.output or f"{stem}.c"), args.prefix)
    if args.json:
        print(
            json.dumps(
                {"source": str(source), "header": str(header), "prefix": prefix, "target": program.target}
            )
        )
    else:
        print(f"wrote {source} and {header}: {prefix}_run for {program.target}")
    return 0
