"""Run passes on MLIR and print the result.

Give each pass as a flag, in order: --async-copy --pipeline=stages=3 --cse. Upstream MLIR's passes work too.
"""

import argparse
import functools
import re
import sys
from collections.abc import Sequence
from typing import NoReturn

import mlsysc
from mlsysc.compiler.messages import wants_tracebacks
from mlsysc.compiler.options import Options
from mlsysc.compiler.source import Source
from mlsysc.errors import Error
from mlsysc.tools import flags
from mlsysc.tools.guard import FAILED, guarded, reporting

SPLIT_MARKER = "// -----"
_PIPELINE_FLAGS = {
    "pass-pipeline": ("PIPELINE", "passes as text: builtin.module(a,b{x=1},func.func(cse))"),
    "lower-through": ("END", "the standard pipeline to the end of a stage, or through one pass"),
    "lower-before": ("PASS", "the standard pipeline up to one pass, without it"),
}
_SWITCHES = {
    "list-passes": "print the passes",
    "split-input-file": f"treat the parts between lines of `{SPLIT_MARKER}` separately",
    "verify-diagnostics": "compare errors with `expected-error` comments",
    "allow-unregistered-dialect": "accept ops of unknown dialects",
    "mlir-print-ir-after-all": "print the IR after each pass on standard error",
    "mlir-print-debuginfo": "print locations",
    "mlir-print-op-generic": "print ops in the generic form",
    "mlir-timing": "print each pass's time on standard error",
}


def _tagged(flag: str, text: str) -> tuple[str, str]:
    return flag, text


def _parser() -> flags.Parser:
    parser = flags.Parser(
        prog="mlsysc-opt", usage="mlsysc-opt FILE --PASS[=OPTIONS] ...", description=__doc__
    )
    parser.add_argument("file", metavar="FILE", nargs="?", default="-", help="the input; - is standard input")
    parser.add_argument("-o", dest="output", metavar="PATH", help="the output, in place of standard output")
    parser.add_argument("--version", action="version", version=f"mlsysc-opt {mlsysc.__version__}")
    flags.add_request_flags(parser)
    for name, (metavar, purpose) in _PIPELINE_FLAGS.items():
        parser.add_argument(
            f"--{name}",
            dest="passes",
            action="append",
            default=[],
            type=functools.partial(_tagged, name),
            metavar=metavar,
            help=purpose,
        )
    for name, purpose in _SWITCHES.items():
        parser.add_argument(f"--{name}", action="store_true", help=purpose)
    return parser


def _parse_flags(argv: Sequence[str]) -> argparse.Namespace:
    """Any flag that is not ours names a pass. As upstream, one dash does for two."""
    parser, spelled = _parser(), []
    for word in argv:
        if found := re.fullmatch(r"--?([A-Za-z][\w.-]+)(?:=(.*))?", word, re.DOTALL):
            name, options = found.groups()
            if f"--{name}" in parser._option_string_actions:
                word = f"--{word.lstrip('-')}"
            else:
                word = f"--pass-pipeline={name}" + (f"{{{options}}}" if options else "")
        spelled.append(word)
    return parser.parse_args(spelled)


def _parts(source: Source, split: bool) -> list[Source]:
    """Each part keeps its line numbers."""
    if not split or isinstance(source.content, bytes):
        return [source]
    parts, line = [], 0
    for text in re.split(rf"^{SPLIT_MARKER}[ \t]*$", source.content, flags=re.MULTILINE):
        parts.append(Source(source.name, "\n" * line + text))
        line += text.count("\n")
    return parts


def _transform(source: Source, args: argparse.Namespace, options: Options) -> str:
    from mlir import ir

    from mlsysc.compiler import parsing, request, runner
    from mlsysc.compiler.activity import doing
    from mlsysc.tools.listing import trace

    assert ir.Context.current is not None
    ir.Context.current.allow_unregistered_dialects = args.allow_unregistered_dialect
    with doing(f"parsing {source.name}"):
        module = parsing.parse(source)
    request.attach(
        module,
        options.target,
        request.schedule_from(options, options.target or request.recorded_target(module)),
    )
    for call in args.calls:
        seconds = runner.run_pass(module, call, options.load)
        trace(module, call, seconds, args.mlir_print_ir_after_all, args.mlir_timing)
    return parsing.to_text(module, args.mlir_print_debuginfo, args.mlir_print_op_generic)


def _main(argv: Sequence[str]) -> int:
    args = _parse_flags(argv)
    options = Options(args.target, ",".join(args.schedule), args.rung, load=tuple(args.load))
    from mlsysc.compiler import pipeline, plugins
    from mlsysc.compiler.diagnostics import session
    from mlsysc.tools.expectations import mismatches
    from mlsysc.tools.listing import print_pipeline

    if args.list_passes:
        print_pipeline(options)
        return 0
    plugins.load(options.load)
    with session():
        args.calls = []
        for flag, text in args.passes:
            calls = (
                pipeline.split_pipeline(text)
                if flag == "pass-pipeline"
                else pipeline.through(text, pipeline.plan())
            )
            args.calls += calls[:-1] if flag == "lower-before" else calls
        for call in args.calls:
            call.resolve()
        pipeline.check_order(args.calls)

    outputs, failed = [], False
    for part in _parts(flags.read_source(args.file), args.split_input_file):
        reports: list[str] = []
        output, refused = "", False
        try:
            with session(reports.append):
                output = _transform(part, args, options)
        except Error as error:
            if wants_tracebacks() and not args.verify_diagnostics:
                raise
            reports.append(str(error))
            refused = True
        if args.verify_diagnostics:
            reports = mismatches(part.name, str(part.content), reports)
            refused = bool(reports)
        print(*reports, sep="\n", end="\n" if reports else "", file=sys.stderr)
        outputs.append(output)
        failed |= refused
    if not failed or args.output is None:
        flags.write_output(args.output, f"{SPLIT_MARKER}\n".join(outputs))
    return FAILED if failed else 0


def run(argv: Sequence[str]) -> int:
    """Run a command line in this process, and give its exit status."""
    return reporting(lambda: _main(argv))


def main() -> NoReturn:
    guarded(lambda: _main(sys.argv[1:]))


if __name__ == "__main__":
    main()
