"""Damages tile and pipe files the way a slip of the hand does."""

import random
import re

import mlsysc
from kerneltest import TARGET
from mlsysc import lang
from mlsysc.compiler.lowering import lowering
from mlsysc.compiler.options import Options
from mlsysc.compiler.source import Source

NUMBERS = [0, 1, 2, 3, 7, 8, 16, 24, 32, 33, 64, 100, 256, 512, 4096, 2**20, 2**31, 2**40, -1]
WORDS = [
    ["f16", "bf16", "f32", "f64", "f8E4M3FN", "i1", "i4", "i8", "i32", "i64", "index"],
    ["acquire", "wait"],
    ["commit", "release", "skip"],
    ["tma", "async", "sync"],
    ["reg", "lane", "warp", "mem"],
    ["sm_80", "sm_90a", "sm_100a", "sm_120"],
    ["addi", "subi", "muli", "divsi", "remui", "ceildivui", "shli", "andi", "maxsi"],
]


@lang.kernel
def without_dots(x: lang.array(lang.f8e5m2, 2, 24, 80), table: lang.array(lang.i32, 67)):
    out, counts = lang.empty((2, 64, 24), lang.f64, clear=True), lang.empty(64, lang.i32, clear=True)
    for item in lang.grid(2):
        tile = x.load((item, 1, 1), (24, 64), bounds=(None, 20, None), fill=1)
        places = table[tile.sum(0).to(lang.i32) % 3]
        if item == 0:
            places = counts.atomic("max", lang.arange(64), places)
        out.store((item, -8, 0), tile.T + places[:, None])
        counts[63 - lang.arange(64)] = places.reshape(8, 8).T.reshape(64)
    return out, counts


def emitted(text, through, schedule=""):
    with lowering(Source.of(text), Options(target=TARGET, schedule=schedule)) as work:
        work.run(work.calls_through(through))
        return re.sub(r"(?m)^//.*", "", work.text())


def originals(examples):
    texts = {name: (examples / f"{name}.mlir").read_text() for name in ("block_sparse", "barriers_pipe")}
    two_dots = (examples / "dot_reduce_dot.mlir").read_text().replace("128", "64")
    sparse = texts["block_sparse"].replace("128", "32")
    assorted = emitted(without_dots.mlir(), "check-tile")
    lowered = [
        emitted(sparse, "async-mma"),
        emitted(sparse, "pipe"),
        emitted(sparse, "pipe", "copy=async,mma=sync,stages=2"),
        emitted(two_dots, "pipe"),
        emitted(assorted, "pipe"),
    ]
    return [sparse, two_dots, texts["barriers_pipe"], assorted, *lowered]


def mutant(texts, number):
    draw = random.Random(number)
    return draw.choice([_lines, _lines, _number, _number, _name, _word, _attribute])(draw, draw.choice(texts))


def _lines(draw, text):
    lines = text.splitlines()
    line = draw.randrange(len(lines))
    taken = lines.pop(line) if draw.random() < 0.75 else lines[line]
    target = min(max(line + draw.randint(-8, 8), 0), len(lines) - 1)
    # MLIR's own parser aborts on a syntax error in a region that defines a value which was used before it.
    if draw.random() < 0.7 and "^bb" not in lines[target]:
        lines.insert(target, taken)
    return "\n".join(lines)


def _substitute(draw, text, pattern, new, everywhere=0.0):
    found = list(re.finditer(pattern, text))
    if not found:
        return text
    old = draw.choice(found)
    if draw.random() < everywhere:
        return re.sub(pattern, lambda other: new if other[0] == old[0] else other[0], text)
    return text[: old.start()] + new + text[old.end() :]


def _number(draw, text):
    return _substitute(
        draw, text, r"(?<=[ <x(\[])\d+(?=[ x,>)\]}])", str(draw.choice(NUMBERS)), everywhere=0.3
    )


def _name(draw, text):
    return _substitute(draw, text, r"%\w+(?! =|\w)", draw.choice(re.findall(r"%\w+", text)))


def _word(draw, text):
    words = draw.choice(WORDS)
    return _substitute(draw, text, rf"(?<![a-wyz_])({'|'.join(words)})\b", draw.choice(words), everywhere=0.5)


def _attribute(draw, text):
    value = draw.choice(["", ' = "x"', " = 3", " = -8", " = array<i64>", " = array<i64: 8>", " = [1]"])
    pattern = draw.choice([r'(?<=\w) = ("[^"]*"|array<[^>]*>|\d+ : i64)(?=[,}])', r"(?<=, )#layout\d*"])
    return _substitute(
        draw, text, pattern, value if pattern.startswith(r"(?<=\w") else draw.choice(["#layout", '"x"'])
    )


def outcome(text):
    """The program, or the error of a refusal. Anything else that happens is a fault."""
    try:
        with lowering(Source.of(text), Options()) as work:
            work.run(work.calls)
            return work.program(assemble=False)
    except mlsysc.CompileError as refusal:
        assert not re.search("reproduce|internal error", str(refusal)), refusal
        return refusal
