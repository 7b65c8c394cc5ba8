"""Every instruction form that works on registers alone, run on edge cases and random values."""

import itertools
import random

import ml_dtypes
import numpy as np

from . import kernel

THREADS = 256
FLOATS = {"f16": np.float16, "bf16": ml_dtypes.bfloat16, "f32": np.float32, "f64": np.float64}
FLOATS |= {"e4m3": ml_dtypes.float8_e4m3fn, "e5m2": ml_dtypes.float8_e5m2}
# An operand's kind gives its bits and its values: n is a count up to 70, nz is never zero.
BITS = {"p": 1, "n": 32, "i16": 16, "i32": 32, "i64": 64, "nz16": 16, "nz32": 32, "nz64": 64}
BITS |= {name: 8 * np.dtype(dtype).itemsize for name, dtype in FLOATS.items() if name[0] != "e"}
BITS |= {"angle": 32, "f16x2": 32, "bf16x2": 32, "e4m3x2": 16, "e5m2x2": 16}
APPROXIMATE = (".approx", ".full")


def _forms():
    def each(opcodes, *operands):
        words = [part.split("|") for part in opcodes.split(".")]
        for chosen in itertools.product(*words):
            yield " ".join([".".join(filter(None, chosen)), *operands])

    for n in (16, 32, 64):
        i, both = f"i{n}", f"s{n}|u{n}"
        yield from each(f"add|sub|min|max.{both}", i, i, i)
        yield from each(f"div|rem.{both}", i, i, f"nz{n}")
        yield from each(f"mul.lo|hi.{both}", i, i, i)
        yield from each(f"mad.lo|hi.{both}", i, i, i, i)
        yield from each(f"abs|neg.s{n}", i, i)
        yield from each(f"and|or|xor.b{n}", i, i, i)
        yield from each(f"not|cnot|mov.b{n}", i, i)
        yield from each(f"shl.b{n}", i, i, "n")
        yield from each(f"shr.{both}", i, i, "n")
        yield from each(f"setp.eq|ne|lt|le|gt|ge.{both}", "p", i, i)
        yield from each(f"setp.eq|ne.b{n}", "p", i, i)
        yield from each(f"selp.b{n}", i, i, i, "p")
        if n < 64:
            yield from each(f"mul.wide.{both}", f"i{2 * n}", i, i)
            yield from each(f"mad.wide.{both}", f"i{2 * n}", i, i, f"i{2 * n}")
            yield f"mov.b{2 * n} i{2 * n} {{{i} {i}}}"
            yield f"mov.b{2 * n} {{_ {i}}} i{2 * n}"
        if n > 16:
            yield from each(f"bfe.{both}", i, i, "n", "n")
            yield from each(f"bfi.b{n}", i, i, i, "n", "n")
            yield from each(f"popc|clz.b{n}", "i32", i)
            yield from each(f"bfind.|shiftamt.{both}", "i32", i)
            yield from each(f"brev.b{n}", i, i)
        for m in (8, 16, 32, 64):
            yield from each(f"cvt.{both}.s{m}|u{m}", i, f"i{max(m, 16)}")
        yield from each(f"cvt.s8|u8.{both}", "i32", i)
        for f in ("f16", "bf16", "f32", "f64"):
            yield from each(f"cvt.rn.{f}.{both}", f, i)
            yield from each(f"cvt.rzi|rni.{both}.{f}", i, f)
    yield from each("cvt.sat.s8|u8|s16|u16|u32.s32", "i32", "i32")
    yield from each("cvt.rz|rm|rp.f32.s32|u32", "f32", "i32")
    yield from each("add|sub.sat.s32", "i32", "i32", "i32")
    yield from each("add|min|max.s16x2|u16x2", "i32", "i32", "i32")
    yield from each("mul24.lo.s32|u32", "i32", "i32", "i32")
    yield from each("sad.s32|u32", "i32", "i32", "i32", "i32")
    yield from each("dp4a.s32|u32.s32|u32", "i32", "i32", "i32", "i32")
    yield from each("shf.l|r.wrap|clamp.b32", "i32", "i32", "i32", "n")
    yield from each("bmsk.wrap|clamp.b32", "i32", "n", "n")
    yield from each("szext.wrap|clamp.s32|u32", "i32", "i32", "n")
    yield "prmt.b32 i32 i32 i32 i32"
    yield from (f"lop3.b32 i32 i32 i32 i32 {table}" for table in (0x1E, 0xCA, 0xE8))
    yield from each("and|or|xor.pred", "p", "p", "p")
    yield from each("not|mov.pred", "p", "p")
    yield from each("setp.lt.and|or|xor.s32", "p", "i32", "i32", "!p")
    yield from each("set.lt.u32.s32", "i32", "i32", "i32")

    for f in ("f16", "bf16", "f16x2", "bf16x2", "f32", "f64"):
        yield from each(f"add|sub|mul.|rn.{f}", f, f, f)
        yield from each(f"fma.rn.{f}", f, f, f, f)
        yield from each(f"abs|neg.{f}", f, f)
        yield from each(f"min|max.{'' if f == 'f64' else '|NaN'}.{f}", f, f, f)
        if not f.endswith("x2"):
            yield from each(f"setp.eq|ne|lt|le|gt|ge|equ|neu|ltu|leu|gtu|geu|num|nan.{f}", "p", f, f)
            yield from each(f"cvt.rni|rzi|rmi|rpi.{f}.{f}", f, f)
    for f in ("f32", "f64"):
        yield from each(f"div.rn.{f}", f, f, f)
        yield from each(f"sqrt|rcp.rn.{f}", f, f)
        yield from (f"copysign.{f} {f} {f} {f}", f"selp.{f} {f} {f} {f} p")
        yield from each(f"testp.finite|infinite|number|notanumber|normal|subnormal.{f}", "p", f)
    yield from each("add|sub|mul|div.rz|rm|rp.f32", "f32", "f32", "f32")
    yield from each("add|mul.ftz|sat.f32", "f32", "f32", "f32")
    yield from each("min|max.ftz.f32", "f32", "f32", "f32")
    yield from each("fma.rn|rz|rm|rp.|ftz.f32", "f32", "f32", "f32", "f32")
    yield from each("fma.rn.relu.f16x2", "f16x2", "f16x2", "f16x2", "f16x2")
    yield from each("ex2|lg2|rcp|rsqrt|sqrt.approx.|ftz.f32", "f32", "f32")
    yield from each("sin|cos.approx.f32", "f32", "angle")
    yield from each("div.approx|full.|ftz.f32", "f32", "f32", "f32")
    yield from (f"tanh.approx.{f} {f} {f}" for f in ("f32", "f16", "f16x2", "bf16x2"))
    yield from ("ex2.approx.f16x2 f16x2 f16x2", "ex2.approx.ftz.bf16x2 bf16x2 bf16x2")
    for f in ("f16", "bf16"):
        yield from each(f"cvt.rn|rz.|relu|satfinite.{f}.f32", f, "f32")
        yield from each(f"cvt.rn|rz.|relu.{f}x2.f32", f"{f}x2", "f32", "f32")
        yield from (f"cvt.f32.{f} f32 {f}", f"cvt.f64.{f} f64 {f}", f"cvt.rn.{f}.f64 {f} f64")
    yield from each("cvt.rn|rz|rm|rp.f32.f64", "f32", "f64")
    yield from ("cvt.f64.f32 f64 f32", "cvt.sat.f32.f32 f32 f32", "cvt.rn.bf16.f16 bf16 f16")
    yield from each("cvt.rna|rn|rz.tf32.f32", "f32", "f32")
    for f in ("e4m3x2", "e5m2x2"):
        yield from each(f"cvt.rn.satfinite.|relu.{f}.f32", f, "f32", "f32")
        yield from (f"cvt.rn.satfinite.{f}.f16x2 {f} f16x2", f"cvt.rn.f16x2.{f} f16x2 {f}")

    for control in (31, 0x181F, 0x1000):
        yield from each("shfl.sync.up|down|bfly|idx.b32", "i32", "i32", "n", str(control), "-1")
    yield from each("vote.sync.any|all|uni.pred", "p", "p", "-1")
    yield "vote.sync.ballot.b32 i32 !p -1"
    yield from each("redux.sync.add|min|max.s32|u32", "i32", "i32", "-1")
    yield from each("redux.sync.and|or|xor.b32", "i32", "i32", "-1")
    yield from ("match.any.sync.b32 i32 n -1", "activemask.b32 i32", "elect.sync _|p -1")
    yield "movmatrix.sync.aligned.m8n8.trans.b16 i32 i32"
    for name in (
        "laneid",
        "lanemask_lt",
        "lanemask_le",
        "lanemask_eq",
        "lanemask_ge",
        "lanemask_gt",
        "ntid.x",
    ):
        yield f"mov.u32 i32 %{name}"


FORMS = list(dict.fromkeys(_forms()))


def _values(kind, position):
    """The first 144 threads cover every pair of 12 edge cases."""
    draw, bits = random.Random(f"{kind}{position}"), BITS[kind]
    if kind in ("p", "n"):
        return [draw.randrange(2 if kind == "p" else 70) for _ in range(THREADS)]
    if kind == "angle":
        return np.linspace(-np.pi, np.pi, THREADS, dtype=np.float32).view(np.uint32).tolist()
    if kind.endswith("x2"):
        half = kind[:-2]
        if half in BITS:
            pairs = zip(_values(half, position), _values(half, position + 3), strict=True)
            return [low | high << bits // 2 for low, high in pairs]
        return [thread | (255 - thread) << 8 for thread in range(THREADS)]
    if kind in FLOATS:
        info = ml_dtypes.finfo(FLOATS[kind])
        edges = [0.0, -0.0, 1, -1, 0.5, 2.5, np.inf, -np.inf, np.nan, info.max, info.smallest_subnormal, -1.5]
        rest = [draw.uniform(-1, 1) * 2.0 ** draw.randrange(-12, 15) for _ in range(THREADS)]
        edges, rest = (
            np.array(x, np.float64).astype(FLOATS[kind]).view(f"u{bits // 8}").tolist() for x in (edges, rest)
        )
    else:
        top = 1 << bits - 1
        edges = [0, 1, 2, 3, 7, 128, 255, top - 1, top, top + 1, 2 * top - 2, 2 * top - 1]
        rest = [draw.getrandbits(bits) >> draw.choice([0, 0, bits // 2]) for _ in range(THREADS)]
    values = [edges[(t // 12 if position % 2 else t + position // 2 * (t // 12)) % 12] for t in range(144)]
    return [value or 5 * kind.startswith("nz") for value in values + rest[144:]]


COLUMNS = [(kind, position) for kind in BITS for position in range(4)]
INPUTS = np.array([_values(*column) for column in COLUMNS], np.uint64)


def _code(row, form):
    opcode, *operands = form.split()
    before, after, texts = [], [], []
    for operand in operands:
        kind = operand.strip("{}!_|")
        if kind in BITS:
            bits, number = BITS[kind], len(before) + bool(after)
            register = {1: "%p", 16: "%h", 32: "%r", 64: "%d"}[bits] + str(number)
            if not after:
                wide = f"selp.u64 %d9, 1, 0, {register}" if bits == 1 else f"cvt.u64.u{bits} %d9, {register}"
                after.append(f"{wide}; st.global.u64 [%out+{8 * THREADS * row}], %d9;")
            else:
                at = f"[%in+{8 * THREADS * COLUMNS.index((kind, len(before)))}]"
                flag = f"ld.global.b32 %r9, {at}; setp.ne.b32 {register}, %r9, 0;"
                before.append(flag if bits == 1 else f"ld.global.b{bits} {register}, {at};")
            operand = operand.replace(kind, register)
        texts.append(operand)
    return " ".join([*before, f"{opcode} {', '.join(texts)};", *after])


def text():
    body = "mad.wide.u32 %in, %t, 8, %in; mad.wide.u32 %out, %t, 8, %out;\n"
    return kernel(body + "\n".join(itertools.starmap(_code, enumerate(FORMS))), "u64 in, u64 out")


def run(launch):
    """Each form's results. Floats come as float64 with one kind of NaN, and the rest as bits."""
    out = np.zeros((len(FORMS), THREADS), np.uint64)
    launch(text(), block=THREADS, args=[INPUTS.copy(), out])
    results = {}
    for form, row in zip(FORMS, out, strict=True):
        kind = form.split()[1]
        if dtype := FLOATS.get(kind.removesuffix("x2")):
            with np.errstate(invalid="ignore"):
                row = row.astype(f"u{BITS[kind] // 8}").view(dtype).astype(np.float64)
            row[np.isnan(row)] = np.nan
        results[form] = row
    return results
