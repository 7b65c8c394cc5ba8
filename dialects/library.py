"""Loads the dialects' native library, which registers them with every later `ir.Context`. Internal."""

import ctypes
import importlib.util
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mlir import _mlir_libs, ir

_spec = importlib.util.find_spec("mlsysc._generated.tile_ops")
if _spec is None or _spec.origin is None:
    raise ImportError("mlsysc's dialects are not built: install the package with pip")
GENERATED = Path(_spec.origin).parent
"""The folder of what TableGen made: the library, the op classes and the reference pages."""

_library = ctypes.CDLL(str(GENERATED / "libmlsysc_dialects.so"))
_library.mlsyscIsMemoryEffectFree.restype = ctypes.c_bool
_library.mlsyscIsTriviallyDead.restype = ctypes.c_bool
_library.mlsyscElementsData.restype = ctypes.c_int64
_library.mlsyscRegisterDialects.restype = None
_library.mlsyscFindOps.restype = None
_OP_CAPSULE = b"mlir.ir.Operation._CAPIPtr"
_Found = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
_new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p)(
    ("PyCapsule_New", ctypes.pythonapi)
)
_open_capsule = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _handle(wrapper: ir.DialectRegistry | ir.Operation | ir.Attribute, kind: str) -> ctypes.c_void_p:
    return ctypes.c_void_p(_open_capsule(wrapper._CAPIPtr, f"mlir.ir.{kind}._CAPIPtr".encode()))


_library.mlsyscRegisterDialects(_handle(_mlir_libs.get_dialect_registry(), "DialectRegistry"))
# Without this the bindings look for the op classes under mlir.dialects, and give plain OpViews.
_bindings = _mlir_libs._mlir.globals
_bindings.dialect_search_modules = ["mlsysc.dialects", *_bindings.dialect_search_modules]


def _identity(op: ir.Operation) -> int:
    return int(_open_capsule(op._CAPIPtr, _OP_CAPSULE)) >> 4


# The bindings compare ops by identity but hash their contents, so an edited op would vanish from a set.
_mlir_libs._mlir.ir._OperationBase.__hash__ = _identity  # type: ignore[method-assign, assignment]


def context() -> ir.Context:
    """A new context with our dialects and upstream's."""
    made = ir.Context()
    made.enable_multithreading(False)  # Kernels are small, and threads would not survive a fork.
    return made


def is_pure(op: ir.OpView) -> bool:
    """Whether `op`, with all that it contains, neither reads nor writes memory."""
    return bool(_library.mlsyscIsMemoryEffectFree(_handle(op.operation, "Operation")))


def is_dead(op: ir.OpView) -> bool:
    """Whether `op` can be erased without changing the program."""
    return bool(_library.mlsyscIsTriviallyDead(_handle(op.operation, "Operation")))


def ops_named(root: ir.Operation, names: Sequence[str]) -> list[ir.OpView]:
    """The ops of `root`, itself included, that have one of these names. The others get no Python object."""
    found: list[int] = []
    wanted = (ctypes.c_char_p * len(names))(*map(str.encode, names))
    _library.mlsyscFindOps(_handle(root, "Operation"), wanted, len(names), _Found(found.append))
    wrap: Any = ir.Operation._CAPICreate
    return [wrap(_new_capsule(op, _OP_CAPSULE, None)).opview for op in found]


def elements_data(attribute: ir.Attribute) -> bytes | None:
    """The storage of a dense or dense_resource attribute, if it has any."""
    start = ctypes.c_void_p()
    size = _library.mlsyscElementsData(_handle(attribute, "Attribute"), ctypes.byref(start))
    return None if size < 0 else ctypes.string_at(start, size)
