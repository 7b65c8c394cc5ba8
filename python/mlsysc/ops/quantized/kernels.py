"""The product with a quantised weight, as Y^T = W X^T: only an MMA's left operand may be in registers."""

import math
from collections.abc import Mapping
from typing import Any

from mlsysc import lang
from mlsysc.dialects.schedule import Schedule
from mlsysc.lang import Array, Value
from mlsysc.ops.epilogue import activated
from mlsysc.ops.gemm.kernels import list_tiles
from mlsysc.ops.quantized.checkpoints import BITS
from mlsysc.ops.quantized.forms import FEW_TOKENS, QuantizedForm
from mlsysc.ops.quantized.packing import BLOCK, HALF_BITS, LANES, RAISE
from mlsysc.ops.tiles import Index
from mlsysc.ops.variants import by_name

_BF16_FRACTION_BITS = 7
_WHOLE_UNITS = {lang.bf16: (128, 0x4300), lang.f16: (1024, 0x6400)}
_BOTH = 1 | 1 << HALF_BITS
"""Repeats a constant in both halves of a word."""
_REORDERED = 1024
"""The inputs of a token that one work item puts in the weight's order."""


def _by_lane(words: Value) -> Value:
    """[rows, words of a lane, 1, lanes], for the pairs of a word to spread along the axis of 1."""
    return words.reshape(words.shape[0], -1, LANES)[:, :, None, :]  # type: ignore[no-any-return]


def _pairs(words: Value, bits: int) -> Value:
    """Undo `packing.pack`, up to a pair of codes in the low bits of each word's halves."""
    return _by_lane(words) >> (lang.arange(HALF_BITS // bits) * bits).to(lang.i32)[:, None]


def _halves(pairs: Value, dtype: lang.DType = lang.bf16) -> Value:
    """The bits of the low and the high half of each word, side by side. Neither leaves its thread."""
    both = pairs[..., None] >> (lang.arange(2) * HALF_BITS).to(lang.i32)
    return both.reshape(pairs.shape[0], BLOCK).to(lang.i16).bitcast(dtype)


def _e2m1(words: Value) -> Value:
    """With its sign on top and the rest across the end of the exponent, a code is its value over 2^126.

    One product puts a copy of the code in both places. It also does the shift within a byte.
    """
    pair = lang.arange(HALF_BITS // 4).to(lang.i32)[:, None]
    place = (pair & 1) * 4
    codes = _by_lane(words) >> (pair >> 1) * 8 & 0xF * _BOTH << place
    twice = codes * ((1 << _BF16_FRACTION_BITS - 1 | 1 << 12) >> place)
    return _halves(twice.bitcast(lang.u32) & 0x81C0 * _BOTH)


def _centred(pairs: Value, bits: int, dtype: lang.DType) -> Value:
    """Integer codes less the middle one. Each is set into a power of two whose last bit counts ones."""
    power, pattern = _WHOLE_UNITS[dtype]
    if 2**bits <= power:
        return _halves(pairs & (2**bits - 1) * _BOTH | pattern * _BOTH, dtype) - (power + 2 ** (bits - 1))
    # A byte does not fit the fraction. Its top bit goes to the exponent, and says to take off 128 or 256.
    low, offset = pairs & 0x7F * _BOTH | pattern * _BOTH, pairs & 0x80 * _BOTH ^ (pattern | 0x80) * _BOTH
    return _halves(low) - _halves(offset)


def _e8m0(exponents: Value) -> Value:
    """As bf16. The least is subnormal there, and the greatest stands for NaN."""
    biased = exponents.to(lang.i32) & 255
    is_special = (biased == 0) | (biased == 255)
    bits = biased << _BF16_FRACTION_BITS | lang.where(is_special, 1 << (_BF16_FRACTION_BITS - 1), 0)
    return bits.to(lang.i16).bitcast(lang.bf16)  # type: ignore[no-any-return]


def _raised(exponents: Value) -> Value:
    """As bf16, for exponents that have been raised."""
    return (exponents.to(lang.i32) << _BF16_FRACTION_BITS).to(lang.i16).bitcast(lang.bf16)  # type: ignore[no-any-return]


class QuantizedWork:
    """The arguments of one kernel, and what a work item does with them."""

    def __init__(self, form: QuantizedForm, schedule: Schedule, given: Mapping[str, Array]) -> None:
        self.form, self.given = form, given
        self.tokens, self.outputs, _ = schedule.tile
        self.factors = [name for name in ("weight", "gate") if f"{name}.words" in given]

    def _for_each_code(self, array: Array, expert: Index, column: Index, block: Index, convert: Any) -> Value:
        """The scales or zero points of a tile, each repeated along its grain."""
        grains = array.shape[1] // self.given["weight.words"].shape[1]
        if grains == 1:
            return convert(array.load((expert, block, column), self.outputs))[:, None]  # type: ignore[no-any-return]
        tile = convert(array.load((expert, block * grains, column), (grains, self.outputs))).T
        spread = tile[:, :, None].broadcast_to((self.outputs, grains, BLOCK // grains))
        return spread.reshape(self.outputs, BLOCK)  # type: ignore[no-any-return]

    def product(self, name: str, inputs: Value, *at: Index) -> Any:
        """Of a tile of `outputs` x 128, at an expert, a first output and a block."""
        (expert, column, block), bits, dtype = at, BITS[self.form.format], inputs.dtype
        packed, scales, zeros = (self.given.get(f"{name}.{part}") for part in ("words", "scales", "zeros"))
        assert packed is not None and scales is not None
        words = packed.load((expert, block, column, 0), (self.outputs, packed.shape[-1]))

        def spread(array: Array, convert: Any) -> Value:
            return self._for_each_code(array, expert, column, block, convert)

        if self.form.format == "mxfp4":
            if scales.dtype == lang.u8:
                return (_e2m1(words) * spread(scales, _raised)).to(dtype) @ inputs
            return (_e2m1(words) * 2.0**RAISE * spread(scales, _e8m0)).to(dtype) @ inputs
        values, middle = _centred(_pairs(words, bits), bits, dtype), 2 ** (bits - 1)
        if zeros is not None:
            values -= spread(zeros, lambda x: (x - middle).to(dtype))
        if self.tokens * len(self.factors) <= FEW_TOKENS and scales.shape[1] == packed.shape[1]:
            return values @ inputs * spread(scales, lambda x: x.to(lang.f32))  # The sums are fewer.
        return values * spread(scales, lambda x: x.to(dtype)) @ inputs

    @lang.function
    def sums(self, x: Array, expert: Index, row: Index, column: Index, blocks: Index) -> list[Value]:
        totals = [lang.zeros((self.outputs, self.tokens)) for _ in self.factors]
        for block in range(blocks):
            inputs = x.load((row, block * BLOCK), (self.tokens, BLOCK)).T
            totals = [
                total + self.product(name, inputs, expert, column, block)
                for total, name in zip(totals, self.factors, strict=True)
            ]
        return [total.T for total in totals]

    def finish(
        self, sums: list[Value], group: list[Index], row: Index, column: Index, bounds: Any = None
    ) -> Value:
        """Rows past `bounds` are another expert's, which may be overwriting their residual."""
        value = sums[0]
        if "bias" in self.given:
            value = value + self.given["bias"].load((*group, column), self.outputs).to(lang.f32)[None, :]
        value = activated(value, self.form.activation, *sums[1:])
        if "residual" in self.given:
            value = value + self.given["residual"].load((row, column), value.shape, bounds).to(lang.f32)
        return value.to(self.form.result)


@lang.function
def _reordered(x: Array, order: Array) -> Array:
    m, (depth,) = x.shape[0], order.shape
    copy = lang.empty((m, depth), x.dtype)
    for row, part in lang.grid(m, lang.cdiv(depth, _REORDERED), prefer="consumers=1,cluster=1x1"):
        copy.store((row, part * _REORDERED), x[row, order.load(part * _REORDERED, _REORDERED)])
    return copy


@lang.kernel
def quantized_matmul(*arguments: Array, form: QuantizedForm, schedule: Schedule) -> Array:
    given = by_name(form.arguments, arguments)
    (*leading, k), n = given["x"].shape, form.n
    result = lang.empty((*leading, n), form.result, may_alias=[given["residual"]] if form.in_place else [])
    m = math.prod(leading[1:], start=leading[0]) if leading else 1
    x, y = given["x"].reshape(m, k), result.reshape(m, n)
    if "residual" in given:
        given["residual"] = given["residual"].reshape(m, n)
    if "order" in given:
        x = _reordered(x, given["order"])
    work, (experts, blocks, *_) = QuantizedWork(form, schedule, given), given["weight.words"].shape
    columns = lang.cdiv(n, work.outputs)
    if "offsets" not in given:
        for i, j in lang.grid(lang.cdiv(m, work.tokens), columns, prefer=str(schedule)):
            row, column = i * work.tokens, j * work.outputs
            y.store((row, column), work.finish(work.sums(x, 0, row, column, blocks), [], row, column))
    else:
        table = list_tiles(given["offsets"], m, work.tokens)
        for i, j in lang.grid(table.shape[0], columns, prefer=str(schedule | {"cluster": (1, 1)})):
            (expert, row, end), column = (table[i, at].to(lang.index) for at in range(3)), j * work.outputs
            sums = work.sums(x, expert, row, column, lang.where((expert < experts) & (row < end), blocks, 0))
            bounds = end, None
            y.store((row, column), work.finish(sums, [expert], row, column, bounds), bounds)
    return result
