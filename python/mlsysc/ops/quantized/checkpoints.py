"""Readers of checkpoint formats, and rounding from floats. Each gives a weight's codes in plain order."""

from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np

from mlsysc.ops.checks import mistake
from mlsysc.ops.quantized.arrays import (
    FLOATS,
    WORD_BITS,
    checked,
    converted,
    module_of,
    same_home,
    type_name,
    unpacked,
)
from mlsysc.runtime.dtypes import DTYPES

BITS = {"int4": 4, "int8": 8, "mxfp4": 4}
MX_GROUP = 32
MX_VALUES = (0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0)
"""Of the e2m1 codes from 0. Bit 3 is the sign."""
MX_BIAS = 127
_AWQ_PLACES = [0, 4, 1, 5, 2, 6, 3, 7]
"""The nibble that holds each of a word's eight outputs."""
_WORDS = ("int32", "uint32")


@dataclass(frozen=True)
class Codes:
    """`weight[n, k] = (codes[n, k] - zeros[n, g]) * scales[n, g]`, for g = `groups[k]`, in each expert."""

    format: str
    codes: Any
    scales: Any
    """For MXFP4, biased exponents."""
    zeros: Any
    """None stands for the middle code."""
    groups: np.ndarray[Any, Any]


def _expect(name: str, array: Any, shape: tuple[int, ...], reason: str) -> None:
    if tuple(array.shape) != shape:
        raise mistake(f"{name} has shape {tuple(array.shape)}, but it should have {shape}", reason)


def _groups(name: str, count: int, k: int, g_idx: Any, group: int | None) -> np.ndarray[Any, Any]:
    """The group of each input. A last group that is short leaves their size open, unless it is given."""
    if g_idx is not None:
        _expect("g_idx", checked("g_idx", g_idx, ("int32", "int64"), 1), (k,), "it names each input's group")
        groups = np.array(g_idx.tolist())
        if not 0 <= groups.min() <= groups.max() < count:
            raise mistake(f"g_idx runs from {groups.min()} to {groups.max()}, but {name} has {count} groups")
        return groups
    size = _group_size(group, k) if group is not None else k // count
    if size == 0 or -(-k // size) != count or (group is None and k % count):
        raise mistake(
            f"{name} has {count} groups, which do not share {k} inputs" + f" by {group}" * bool(group),
            "if the last group is short, pass the size of the others as group=",
        )
    return np.arange(k) // size


def _group_size(group: Any, k: int) -> int:
    if group is not None and not (isinstance(group, Integral) and (int(group) > 0 or group == -1)):
        raise mistake(f"group is {group!r}", "it is a number of inputs, or -1 or None for all of them")
    return k if group in (None, -1) else min(int(group), k)


def _bits(name: str, words: int, count: int, of: str) -> int:
    for bits in (4, 8):
        if words == -(-count * bits // WORD_BITS):
            return bits
    raise mistake(f"{name} has {words} words for the {count} {of}", "codes must have 4 or 8 bits")


def gptq(qweight: Any, qzeros: Any, scales: Any, g_idx: Any, version: int, group: int | None) -> Codes:
    if version not in (1, 2):
        raise mistake(f"version is {version!r}", 'it is 2 if checkpoint_format is "gptq_v2", and otherwise 1')
    qweight, qzeros = checked("qweight", qweight, _WORDS, 2, 3), checked("qzeros", qzeros, _WORDS, 2, 3)
    scales = checked("scales", scales, FLOATS, qweight.ndim)
    same_home(qweight=qweight, qzeros=qzeros, scales=scales)
    (*experts, _, n), count = qweight.shape, scales.shape[-2]
    _expect("scales", scales, (*experts, count, n), f"qweight has {n} outputs")
    bits = _bits("qzeros", qzeros.shape[-1], n, "outputs of qweight")
    _expect("qzeros", qzeros, (*experts, count, qzeros.shape[-1]), f"scales has {count} groups")
    codes = unpacked(qweight.swapaxes(-1, -2), bits)
    zeros = unpacked(qzeros, bits)[..., :n] + (1 if version == 1 else 0)
    groups = _groups("scales", count, codes.shape[-1], g_idx, group)
    return Codes(f"int{bits}", codes, scales.swapaxes(-1, -2), zeros.swapaxes(-1, -2), groups)


def awq(qweight: Any, qzeros: Any, scales: Any) -> Codes:
    qweight, qzeros = checked("qweight", qweight, _WORDS, 2, 3), checked("qzeros", qzeros, _WORDS, 2, 3)
    scales = checked("scales", scales, FLOATS, qweight.ndim)
    same_home(qweight=qweight, qzeros=qzeros, scales=scales)
    (*experts, k, words), count = qweight.shape, scales.shape[-2]
    _expect("scales", scales, (*experts, count, 8 * words), f"qweight has {words} words of eight outputs")
    _expect("qzeros", qzeros, (*experts, count, words), f"scales has {count} groups of {8 * words} outputs")
    places = (np.arange(words)[:, None] * 8 + _AWQ_PLACES).ravel()
    codes, zeros = (unpacked(each, 4)[..., places].swapaxes(-1, -2) for each in (qweight, qzeros))
    return Codes("int4", codes, scales.swapaxes(-1, -2), zeros, _groups("scales", count, k, None, None))


def compressed_tensors(
    packed: Any, scale: Any, shape: Any, zero_point: Any, g_idx: Any, group: int | None
) -> Codes:
    packed = checked("packed", packed, _WORDS, 2, 3)
    scale = checked("scale", scale, FLOATS, 0, 1, packed.ndim)
    sizes = shape.tolist() if hasattr(shape, "tolist") else shape
    if not isinstance(sizes, tuple | list) or len(sizes) != packed.ndim or min(sizes) < 1:
        raise mistake(f"shape is {sizes!r}", f"it must hold the {packed.ndim} sizes of the unpacked weight")
    *rows, k = map(int, sizes)
    _expect("packed", packed, (*rows, packed.shape[-1]), f"shape is {list(sizes)}")
    bits = _bits("packed", packed.shape[-1], k, "inputs that shape gives")
    scale = _for_each_row(scale, (*rows, 1))
    count, zeros = scale.shape[-1], None
    _expect("scale", scale, (*rows, count), f"shape is {list(sizes)}")
    same_home(packed=packed, scale=scale)
    if zero_point is not None:
        zeros = _compressed_zeros(zero_point, (*rows, count), bits)
        same_home(packed=packed, zero_point=zeros)
    groups = _groups("scale", count, k, g_idx, group)
    return Codes(f"int{bits}", unpacked(packed, bits)[..., :k], scale, zeros, groups)


def _compressed_zeros(zero_point: Any, shape: tuple[int, ...], bits: int) -> Any:
    """Those of a whole tensor are signed bytes, and not packed. So are all that early releases wrote."""
    zero_point = checked("zero_point", zero_point, (*_WORDS, "int8"), 0, 1, len(shape))
    if type_name(zero_point) == "int8":
        zero_point = _for_each_row(zero_point, shape)
        _expect("zero_point", zero_point, shape, "as int8, it has the shape of scale")
        zeros = converted(zero_point, "i16") + 2 ** (bits - 1)
        if not 0 <= zeros.min() <= zeros.max() < 2**bits:
            raise mistake(f"zero_point has values that do not fit the {bits} bits of packed")
        return zeros
    *experts, n, count = shape
    words = (*experts, -(-n * bits // WORD_BITS), count)
    _expect("zero_point", zero_point, words, "it is packed along the outputs, with a column for each group")
    return unpacked(zero_point.swapaxes(-1, -2), bits).swapaxes(-1, -2)[..., :n, :]


def _for_each_row(array: Any, shape: tuple[int, ...]) -> Any:
    """One number serves the whole tensor."""
    return module_of(array).broadcast_to(array, shape) if tuple(array.shape) in ((), (1,)) else array


def mxfp4(blocks: Any, scales: Any) -> Codes:
    blocks = checked("blocks", blocks, ("uint8",), 3, 4)
    scales = checked("scales", scales, ("uint8", "float8_e8m0fnu"), 2, 3)
    same_home(blocks=blocks, scales=scales)
    *rows, count, _ = blocks.shape
    _expect("blocks", blocks, (*rows, count, MX_GROUP // 2), f"a block has {MX_GROUP} codes, two in a byte")
    _expect("scales", scales, (*rows, count), "it has one exponent for each of the blocks")
    codes, exponents = unpacked(blocks, 4, 8).reshape(*rows, -1), converted(scales.view(blocks.dtype), "i16")
    return Codes("mxfp4", codes, exponents, None, np.arange(count * MX_GROUP) // MX_GROUP)


def rounded(w: Any, bits: int | str, group: int | None, symmetric: bool) -> Codes:
    """Each weight goes to the nearest code, on a scale that just spans its group."""
    w = checked("w", w, (*FLOATS, "float64"), 2, 3)
    if bits not in (4, 8, "mxfp4"):
        raise mistake(f"bits is {bits!r}", 'it can be 4, 8 or "mxfp4"')
    xp, (*rows, k) = module_of(w), w.shape
    size = MX_GROUP if bits == "mxfp4" else _group_size(group, k)
    values = converted(w, "f32", (*rows, -(-k // size) * size)).reshape(*rows, -1, size)
    if not xp.isfinite(values).all():
        raise mistake("w holds NaN or infinity, which no code stands for")
    if bits == "mxfp4":
        name, (codes, scales), zeros = "mxfp4", _to_e2m1(values), None
    else:
        scale_type = next((each for each in ("f16", "bf16") if DTYPES[each].torch == type_name(w)), "f32")
        name, (codes, scales, zeros) = f"int{bits}", _to_integers(values, int(bits), symmetric, scale_type)
    return Codes(name, codes.reshape(*rows, -1)[..., :k], scales, zeros, np.arange(k) // size)


def _to_integers(values: Any, bits: int, symmetric: bool, scale_type: str) -> tuple[Any, Any, Any]:
    xp, most = module_of(values), 2**bits - 1
    low, high = xp.amin(values, -1).clip(None, 0), xp.amax(values, -1).clip(0, None)
    exact = xp.maximum(-low, high) / (most // 2) if symmetric else high / most - low / most
    scales = converted(exact, scale_type)
    # A scale that was rounded down would leave the largest weights out of reach.
    is_short = converted(scales, "f32") < exact
    scales = xp.where(is_short, xp.nextafter(scales, xp.full_like(scales, np.inf)), scales)
    steps = xp.where(exact > 0, converted(scales, "f32"), 1)
    zeros = None if symmetric else (-low / steps).round()
    middle = 2 ** (bits - 1) if zeros is None else zeros[..., None]
    return converted(((values / steps[..., None]).round() + middle).clip(0, most), "i16"), scales, zeros


def _to_e2m1(values: Any) -> tuple[Any, Any]:
    xp = module_of(values)
    least = (xp.amax(abs(values), -1) / MX_VALUES[-1]).clip(2.0 ** (1 - MX_BIAS), None)
    exponents = xp.ceil(xp.log2(least))
    sizes, codes = abs(values) / xp.exp2(exponents)[..., None], converted(values < 0, "i16") * 8
    for code in range(1, len(MX_VALUES)):
        middle = (MX_VALUES[code - 1] + MX_VALUES[code]) / 2
        codes += sizes > middle if code % 2 else sizes >= middle  # A tie goes to the even code.
    return codes, converted(exponents + MX_BIAS, "i16")
