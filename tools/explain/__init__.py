"""Write one self-contained HTML page about a compilation: what each pass did, and why.

It also shows the roles and rings, shared memory, layouts, the PTX beside its source, and a roofline.
"""

import argparse
import json
from pathlib import Path

from mlsysc.compiler.messages import refusal
from mlsysc.compiler.source import STANDARD_INPUT
from mlsysc.tools import flags


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_compile_flags(parser)
    parser.add_argument("-o", dest="output", metavar="PATH", help="the page (default NAME.html)")
    flags.add_size_flags(parser)
    parser.add_argument(
        "--simulate",
        action=argparse.BooleanOptionalAction,
        help="count bank conflicts on the simulator (default: if that is quick)",
    )


def main(args: argparse.Namespace) -> int:
    if flags.is_saved(args.file):
        raise refusal("explain watches the passes run, so it needs the MLIR and not a cubin", at=args.file)
    source = flags.source_from(args)
    from mlsysc.runtime.storage import refuse_foreign
    from mlsysc.tools.explain import facts, page

    path = args.output or ("kernel.html" if source.name == STANDARD_INPUT else f"{Path(args.file).stem}.html")
    if args.output is None:
        refuse_foreign(Path(path), page.is_ours, "a page of mlsysc explain")
    gathered = facts.gather(source, flags.options_from(args), args.size, args.seed, args.simulate)
    flags.warned(gathered.program, args)
    flags.write_output(path, page.render(gathered), args.file)
    if path != "-":
        print(json.dumps({"output": path}) if args.json else f"wrote {path}")
    return 0
