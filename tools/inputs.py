"""The arguments of a run: `.npy` files, numbers, or random ones; and the flags of `run` and `bisect`."""

import argparse
import io
import math
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mlsysc.compiler.messages import counted, refusal
from mlsysc.compiler.source import Source
from mlsysc.tools import flags

if TYPE_CHECKING:
    from mlsysc.runtime import Program
    from mlsysc.runtime.manifest import Value

DEFAULT_TIMEOUT = 60.0
_NPY_MAGIC = b"\x93NUMPY"
_HEADER_BYTES = 128


def _not_negative(text: str) -> float:
    try:
        if 0 <= float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"expected a number that is not negative, not {text!r}")


def add_run_flags(parser: argparse.ArgumentParser, device: str, compares: bool = True) -> Any:
    """Gives their group. A command that `compares` results also gets the reference and the tolerances."""
    group = parser.add_argument_group("running")
    group.add_argument(
        "--device",
        choices=("auto", "gpu", "sim"),
        default=device,
        help=f"auto simulates when no card can run the target (default {device})",
    )
    group.add_argument(
        "--input",
        nargs="+",
        action="extend",
        metavar="A.npy",
        help="a file for each array and a number for each scalar (default: random)",
    )
    flags.add_size_flags(group)
    if compares:
        group.add_argument(
            "--reference", metavar="FILE", help="linalg or tile IR that says what the results must be"
        )
        group.add_argument("--rtol", type=_not_negative, help="relative tolerance (default: from the types)")
        group.add_argument(
            "--atol", type=_not_negative, help="absolute tolerance (default: from the types and the sums)"
        )
    group.add_argument(
        "--timeout",
        type=_not_negative,
        default=DEFAULT_TIMEOUT,
        metavar="SECONDS",
        help=f"how long to wait for a GPU; 0 is no limit (default {DEFAULT_TIMEOUT:g})",
    )
    return group


def arguments_from(args: argparse.Namespace, program: "Program") -> list[Any]:
    from mlsysc.compiler.check import random_arguments
    from mlsysc.runtime.arguments import type_text

    values = program.spec.arguments
    if args.input is None:
        if args.size is not None and all(
            isinstance(extent, int) for value in values for extent in value.shape
        ):
            raise refusal(
                f"--size has nothing to set: all the sizes of {program.name} are static", at=args.file
            )
        return random_arguments(program, args.size, args.seed)
    if args.size is not None:
        raise flags.UsageError("error: --size is for random inputs, so it cannot go with --input")
    if len(args.input) != len(values):
        wanted = f"{counted(len(values), 'argument')} ({', '.join(map(type_text, values))})"
        raise refusal(f"{program.name} takes {wanted}, but --input gives {len(args.input)}")
    return [_argument(word, value) for word, value in zip(args.input, values, strict=True)]


def reference_from(args: argparse.Namespace, program: "Program") -> Source | None:
    from mlsysc.compiler.check import reference_of

    return flags.read_source(args.reference) if args.reference else reference_of(program)


def _argument(word: str, value: "Value") -> Any:
    if value.kind != "scalar":
        return read_array(word, value.dtype.numpy)
    if word.endswith(".npy") and (array := read_array(word, value.dtype.numpy)).size == 1:
        return array.item()
    try:
        return int(word) if value.dtype.is_integer else float(word)
    except ValueError:
        raise refusal(
            f"{value.name} is a scalar ({value.dtype}), so give a number for it, not {word!r}"
        ) from None


def read_array(path: str, dtype: Any) -> Any:
    """Read a `.npy` file. Raw elements of the right width, as bf16 and fp8 are saved, take `dtype`."""
    import numpy as np

    try:
        with open(path, "rb") as file:
            header = file.read(_HEADER_BYTES)
            if not header.startswith(_NPY_MAGIC):
                raise refusal("this is not a .npy file", "write one with numpy.save", at=path)
            # NumPy describes an f8E5M2 array as a one-byte float, and then cannot read that.
            content = io.BytesIO(header.replace(b"'<f1'", b"'|V1'") + file.read())
    except OSError as failure:
        raise refusal(f"cannot read this file: {failure.strerror}", at=path) from None
    try:
        array = np.load(content, allow_pickle=False)
    except Exception as failure:  # A damaged header raises errors of many kinds, the tokenizer's among them.
        raise refusal(f"cannot read an array of numbers from this file: {failure}", at=path) from None
    is_raw = array.dtype.kind == "V" and array.dtype.names is None
    if is_raw and array.itemsize == dtype.itemsize and dtype.isbuiltin != 1:
        return array.view(dtype)
    if (native := array.dtype.newbyteorder("=")) != dtype:
        found = f"{array.itemsize}-byte raw" if is_raw else native.name
        raise refusal(f"this array has {found} elements, but the argument takes {dtype.name}", at=path)
    return array.astype(native, copy=False)


def write_arrays(paths: Sequence[str], arrays: Sequence[Any]) -> None:
    """Write `.npy` files: all of them, or none."""
    import numpy as np

    from mlsysc.runtime.storage import write_together

    files = {}
    for path, array in zip(paths, arrays, strict=True):
        content = io.BytesIO()
        np.save(content, array if array.dtype.isbuiltin == 1 else array.view(f"V{array.itemsize}"))
        files[Path(path)] = content.getvalue()
    write_together({path: content for path, content in files.items() if not path.is_char_device()})
