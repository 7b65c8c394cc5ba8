"""Helpers for writing small PTX kernels in tests."""

import random

import numpy as np
import pytest

from mlsysc.runtime import sim

SEEDS = range(4)  # One of each kind of timing.


def kernel(body, params="u64 out", target="sm_90a", top=""):
    """A kernel `k`. Each parameter is in a register of its name; %t is the thread and %s shared memory."""
    formals, loads = [], []
    for kind, name in (param.split() for param in params.split(",") if param):
        if kind == "map":
            formals.append(f".param .align 64 .b8 p_{name}[128]")
            loads.append(f".reg .b64 %{name}; mov.b64 %{name}, p_{name}; cvta.param.u64 %{name}, %{name};")
        else:
            formals.append(f".param .{kind} p_{name}")
            loads.append(f".reg .{kind} %{name}; ld.param.{kind} %{name}, [p_{name}];")
    return f""".version 8.8
.target {target}
.address_size 64
.extern .shared .align 1024 .b8 smem[];
{top}
.visible .entry k({", ".join(formals)}) {{
.reg .pred %p<16>; .reg .b16 %h<16>; .reg .b32 %r<256>; .reg .b64 %d<16>; .reg .b32 %t, %s;
{" ".join(loads)} mov.u32 %t, %tid.x; mov.u32 %s, smem;
{body}
ret;
}}
"""


def regs(first, count):
    return "{" + ", ".join(f"%r{first + i}" for i in range(count)) + "}"


def wait(barrier, parity, scope=""):
    return (
        f"{{ .reg .pred done; again: mbarrier.try_wait.parity{scope}.shared.b64 done, [{barrier}], {parity}; "
        "@!done bra again; }"
    )


def store_words(first, count, threads="%t"):
    """Write registers to a row of `out` for each thread."""
    stores = (f"st.global.b32 [%d15+{4 * i}], %r{first + i};" for i in range(count))
    return f"mad.wide.u32 %d15, {threads}, {4 * count}, %out;\n" + "\n".join(stores)


def small_integers(shape, dtype, seed=0, low=-3, high=3):
    """The same on every version of NumPy, as recorded results need."""
    raw = np.frombuffer(random.Random(seed).randbytes(int(np.prod(shape))), np.uint8)
    return (raw.astype(np.int32) % (high - low + 1) + low).astype(dtype).reshape(shape)


def hazard(kind, ptx, **launch):
    """The text of the report that every kind of timing must give. `kind` may list several."""
    texts = []
    for seed in SEEDS:
        arguments = launch["args"]() if callable(launch.get("args")) else launch.get("args", ())
        with pytest.raises(sim.Hazard) as caught:
            sim.launch(ptx, **launch | {"args": arguments, "seed": seed})
        assert caught.value.kind in kind.split(), str(caught.value)
        texts.append(str(caught.value))
    return "\n".join(texts)
