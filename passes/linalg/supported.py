"""The ops and types that linalg input may use."""

from mlir import ir

from mlsysc.errors import CompileError
from mlsysc.passes.kit import Op, body, error

MAX_EXTENT = 2**31 - 1
"""An index is 32 bits wide inside a kernel."""
ALIGNED_BYTES = 16
"""What TMA and the widest loads need of the start of each row."""
_FLOATS = ("f16", "bf16", "f32", "f64", "f8E4M3FN", "f8E5M2", "f8E8M0FNU")
ELEMENT_TYPES = (*_FLOATS, "i1", "i8", "i16", "i32", "i64", "index")

_ARITH = """addf subf mulf divf negf maximumf minimumf maxnumf minnumf cmpf extf truncf sitofp uitofp fptosi
    fptoui addi subi muli divsi divui remsi remui ceildivsi ceildivui floordivsi maxsi minsi maxui minui andi
    ori xori shli shrsi shrui cmpi extsi extui trunci index_cast index_castui bitcast select"""
_MATH = """exp exp2 expm1 log log2 log10 log1p sqrt rsqrt tanh erf sin cos powf fpowi fma absf absi copysign
    floor ceil trunc round roundeven isnan isinf isfinite"""
SCALAR_OPS = frozenset(
    [f"arith.{name}" for name in _ARITH.split()]
    + [f"math.{name}" for name in _MATH.split()]
    + ["tile.random"]
)
_ON_ARRAYS = ("tensor.", "bufferization.", "memref.copy", "memref.store", "func.call", "scf.", "affine.")


class NotATiling(Exception):
    """A loop does more than cut a computation into tiles. The message says what."""


def unsupported(
    op: Op, what: str = "", note: str = "docs/input.md lists the ops that compile"
) -> CompileError:
    """The error for an op that cannot be compiled, or that cannot in the form described by `what`."""
    return error(op, f"cannot compile '{op.operation.name}'{what and ' ' + what}", note)


def check_type(op: Op, type: ir.Type) -> None:
    """Refuse a type that `op` takes or gives, unless kernels can hold it."""
    element = type
    if isinstance(type, ir.RankedTensorType | ir.MemRefType):
        element = type.element_type
        if max(type.shape, default=0) > MAX_EXTENT:
            raise error(op, f"{type} has a dimension above the limit of {MAX_EXTENT}")
        plain = ir.MemRefType if isinstance(type, ir.MemRefType) else ir.RankedTensorType
        if type != plain.get(type.shape, element):
            raise error(
                op,
                f"the type {type} is not supported",
                "leave out its layout, encoding or memory space: strides are read from the arrays at launch",
            )
    if str(element) not in ELEMENT_TYPES:
        kind = "type" if element is type else "element type"
        raise error(
            op,
            f"the {kind} {element} is not supported",
            f"use scalars or ranked tensors of {', '.join(ELEMENT_TYPES)}",
        )


def is_linalg_input(function: Op) -> bool:
    """Whether `function` still works on whole arrays, and so is above the tile level."""
    if not len(function.regions[0].blocks):
        return False
    names = [op.operation.name for op in body(function).operations]
    if any(name.startswith("linalg.") for name in names):
        return True
    if any(name.startswith(("tile.", "pipe.", "gpu.")) for name in names):
        return False
    signature = [*function.type.inputs, *function.type.results]
    return any(isinstance(type, ir.RankedTensorType | ir.UnrankedTensorType) for type in signature) or any(
        name.startswith(_ON_ARRAYS) for name in names
    )
