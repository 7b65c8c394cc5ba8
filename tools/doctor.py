"""Check each part that compiling and running need, and say how to mend what is missing."""

import argparse
import importlib.metadata
import json
import platform
import tempfile
from collections.abc import Callable

import mlsysc
from mlsysc.compiler.messages import counted, summary
from mlsysc.errors import Error
from mlsysc.tools.guard import FAILED

OK, LIMITED, BROKEN = "ok", "limited", "broken"
Finding = tuple[str, str]
MIB = 2**20
CU12_REMEDY = 'upgrade the driver, or install the CUDA 12 tools: pip install ".[cu12]"'
TRIAL = """
func.func @trial(%a: tensor<128x64xf16>, %b: tensor<64x128xf16>,
                 %c: tensor<128x128xf32>) -> tensor<128x128xf32> {
  %d = linalg.matmul ins(%a, %b : tensor<128x64xf16>, tensor<64x128xf16>)
                     outs(%c : tensor<128x128xf32>) -> tensor<128x128xf32>
  return %d : tensor<128x128xf32>
}
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the results as JSON")
    parser.add_argument("--clear-cache", action="store_true", help="first remove all cached programs")


def _mlir() -> Finding:
    from mlsysc.dialects import context

    context()
    version = importlib.metadata.version("xtc-mlir-python-bindings")
    return OK, f"{version}, with the tile and pipe dialects"


def _passes() -> Finding:
    from mlsysc.compiler import plugins
    from mlsysc.passes.registry import PASSES

    plugins.load()
    added = [name for name, definition in PASSES.items() if not plugins.is_builtin(definition)]
    return OK, f"{len(PASSES) - len(added)} built in" + (
        f"; from plugins: {', '.join(added)}" if added else ""
    )


def _ptxas() -> Finding:
    from mlsysc.compiler import ptxas

    found = ptxas.find()
    return (OK, f"{found.version} at {found.path}") if found else (LIMITED, f"not found: {ptxas.REMEDY}")


def _driver() -> Finding:
    from mlsysc.compiler import ptxas
    from mlsysc.runtime.cuda import driver

    version, assembler = driver.driver_version(), ptxas.find()
    if version is None:
        return LIMITED, driver.why_no_gpu()
    text = f"CUDA {version[0]}.{version[1]}"
    if assembler and assembler.release[0] > version[0]:
        return BROKEN, f"{text} cannot load the cubins of ptxas {assembler.version}: {CU12_REMEDY}"
    return OK, text


def _gpus() -> Finding:
    from mlsysc.runtime import gpus

    if not gpus():
        return LIMITED, "none: programs compile, and run on the simulator"
    return OK, "; ".join(f"{gpu.name} ({gpu.target}, {gpu.sms} SMs)" for gpu in gpus())


def _cache() -> Finding:
    from mlsysc.compiler import cache

    try:
        cache.folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=cache.folder()).close()
    except OSError as failure:
        return LIMITED, f"cannot write to {cache.folder()} ({failure.strerror}): set {cache.VARIABLE}"
    sizes = [status.st_size for _, status in cache.entries()]
    return OK, f"{counted(len(sizes), 'program')}, {sum(sizes) / MIB:.1f} MiB, in {cache.folder()}"


def _trial() -> Finding:
    from mlsysc.testing import check

    program = check(TRIAL, device="auto", cache=False)
    assert program.last_run is not None
    return OK, f"a small matmul compiles for {program.target} and is right on {program.last_run.description}"


_PARTS: dict[str, Callable[[], Finding]] = {
    "mlsysc": lambda: (
        OK,
        f"{mlsysc.__version__} on Python {platform.python_version()}, {platform.platform()}",
    ),
    "MLIR": _mlir,
    "passes": _passes,
    "ptxas": _ptxas,
    "driver": _driver,
    "GPU": _gpus,
    "cache": _cache,
    "trial": _trial,
}


def main(args: argparse.Namespace) -> int:
    if args.clear_cache:
        from mlsysc.compiler import cache

        cache.trim(-1)
    report = {}
    for part, examine in _PARTS.items():
        try:
            state, text = examine()
        except Exception as failure:  # The other parts still deserve their lines.
            state, text = BROKEN, str(failure) if isinstance(failure, Error) else summary(failure)
        report[part] = {"state": state, "detail": text}
        if not args.json:
            print(f"{part:<8}{state:<9}" + text.replace("\n", "\n" + " " * 17), flush=True)
    if args.json:
        print(json.dumps(report))
    return FAILED if any(entry["state"] == BROKEN for entry in report.values()) else 0
