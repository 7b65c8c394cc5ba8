"""Measure the rates and latencies that dialects/rates.py holds, with small kernels in PTX.

    python bench/estimates/micro.py

Each kernel repeats a few instructions between two readings of the clock. It needs a Hopper GPU and PyTorch.
"""

import ctypes
import json
from dataclasses import dataclass

import torch

from mlsysc.compiler import ptxas
from mlsysc.runtime import timing
from mlsysc.runtime.cuda.driver import active, call, gpu_numbered

KERNEL = """.version 8.3
.target sm_90a
.address_size 64
.visible .entry probe(.param .u64 out, .param .u64 data, .param .u32 rounds) {{
  .reg .b32 %r<160>, %n, %t, %s, %bar, %phase;
  .reg .b64 %start, %stop, %p, %base, %at, %matrix, %wide;
  .reg .pred %more, %first, %done;
  .shared .align 1024 .b8 buffer[40960];
  .shared .align 8 .b64 barrier;
  ld.param.u64 %base, [data]; ld.param.u32 %n, [rounds];
  mov.u32 %t, %tid.x; setp.eq.u32 %first, %t, 0;
  mov.u32 %s, buffer; mov.u32 %bar, barrier; mov.u32 %phase, 0; mov.u64 %at, %base;
  bfe.u32 %r0, %s, 4, 14; cvt.u64.u32 %matrix, %r0; or.b64 %matrix, %matrix, 0x4000004000010000;
  mad.lo.u32 %r0, %t, 4, %s; st.shared.u32 [%r0], %r0;
  @%first mbarrier.init.shared.b64 [%bar], 1;
  fence.proxy.async;
  {initial}
  bar.sync 0;
  mov.u64 %start, %clock64;
again:
  {body}
  sub.u32 %n, %n, 1; setp.ne.u32 %more, %n, 0; @%more bra again;
  wgmma.wait_group.sync.aligned 0;
  bar.sync 0;
  mov.u64 %stop, %clock64;
  {folded}
  sub.u64 %stop, %stop, %start; ld.param.u64 %p, [out];
  @%first st.global.u64 [%p], %stop;
  st.global.u32 [%p+8], %r0; st.global.u64 [%p+16], %at;
  ret;
}}"""
UNROLLED, CHAINS, FULL = 64, 8, 1024
MIB = 2**20
LINE_STEP = 4096 + 128
"""Between the links of a chain of loads, so that each is in another line and another row of DRAM."""


@dataclass(frozen=True)
class Probe:
    body: str
    count: int
    """What a warp does in one round."""
    threads: int = 32
    registers: int = 1
    rounds: int = 200
    span: int = MIB
    """The bytes of global memory that its chain of addresses goes through."""


def latency(instruction: str, threads: int = 32) -> Probe:
    return Probe(instruction.replace("%x", "%r0") * UNROLLED, UNROLLED, threads)


def rate(instruction: str) -> Probe:
    """Cycles that one scheduler spends on each instruction."""
    body = "".join(instruction.replace("%x", f"%r{n % CHAINS}") for n in range(UNROLLED))
    return Probe(body, UNROLLED * FULL // 128, FULL, CHAINS)


def listed(first: int, count: int) -> str:
    return "{" + ", ".join(f"%r{first + n}" for n in range(count)) + "}"


def wgmma(columns: int, groups: int, pending: int, in_registers: bool = False, chain: int = 4) -> Probe:
    left, flags = (listed(columns // 2, 4), "0") if in_registers else ("%matrix", "0, 0")
    name = f"wgmma.mma_async.sync.aligned.m64n{columns}k16.f32.f16.f16"
    one = f"{name} {listed(0, columns // 2)}, {left}, %matrix"
    body = f"wgmma.fence.sync.aligned; {f'{one}, 1, 1, 1, {flags};' * chain} wgmma.commit_group.sync.aligned;"
    return Probe(
        f"{body} wgmma.wait_group.sync.aligned {pending};", chain * groups, 128 * groups, columns // 2 + 4
    )


def mma(chains: int, threads: int) -> Probe:
    sums = [listed(6 + 4 * (n % chains), 4) for n in range(UNROLLED)]
    name = "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32"
    body = "".join(f"{name} {each}, {listed(0, 4)}, {listed(4, 2)}, {each};" for each in sums)
    return Probe(body, UNROLLED * max(threads // 128, 1), threads, 6 + 4 * chains)


def bulk_copy(size: int, span: int) -> Probe:
    body = f"""@%first mbarrier.arrive.expect_tx.shared.b64 _, [%bar], {size};
      @%first cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%s], [%at], {size}, [%bar];
      mul.lo.u32 %r0, %n, 65536; and.b32 %r0, %r0, {span - 1}; cvt.u64.u32 %wide, %r0;
      add.u64 %at, %base, %wide;
      waiting: mbarrier.try_wait.parity.shared.b64 %done, [%bar], %phase; @!%done bra waiting;
      xor.b32 %phase, %phase, 1;"""
    return Probe(body, 1, rounds=1000, span=span)


def chase(span: int) -> Probe:
    return Probe("ld.global.cg.u64 %at, [%at];", 1, rounds=4000, span=span)


FMA, INTEGER = "fma.rn.f32 %x, %x, %x, %x;", "lop3.b32 %x, %x, %t, %n, 0x6a;"
SPECIAL, SHUFFLE = "ex2.approx.ftz.f32 %x, %x;", "shfl.sync.bfly.b32 %x, %x, 1, 31, -1;"
PROBES = {
    "fma latency": latency(FMA),
    "fma": rate(FMA),
    "logic": rate(INTEGER),
    "max.f32": rate("max.NaN.f32 %x, %x, %n; min.f32 %x, %x, %t;"),
    "mad.lo": rate("mad.lo.u32 %x, %x, %x, %t;"),
    "cvt pair": rate("cvt.rn.bf16x2.f32 %x, %x, %x;"),
    "cvt from integer": rate("cvt.rn.f32.u32 %x, %x;"),
    "ex2 latency": latency(SPECIAL),
    "ex2": rate(SPECIAL),
    "div.rn.f32": rate("div.rn.f32 %x, 0f40400000, %x;"),
    "div.u32": rate("div.u32 %x, 0x7fffffff, %x;"),
    "shuffle latency": latency(SHUFFLE),
    "shuffle": rate(SHUFFLE),
    "shared latency": latency("ld.volatile.shared.u32 %x, [%x];"),
    "barrier of 4 warps": latency("bar.sync 0;", 128),
    "barrier of 8 warps": latency("bar.sync 0;", 256),
    "proxy fence": latency("fence.proxy.async.shared::cta;"),
    "mbarrier round": latency(
        "@%first mbarrier.arrive.shared.b64 _, [%bar]; { again: mbarrier.try_wait.parity.shared.b64 %done, "
        "[%bar], %phase; @!%done bra again; } xor.b32 %phase, %phase, 1;"
    ),
    "mma.sync latency": mma(1, 32),
    "mma.sync": mma(8, 256),
    **{f"wgmma n{n}": wgmma(n, 2, 1) for n in (16, 64, 128, 256)},
    **{f"wgmma n{n}, A in registers": wgmma(n, 2, 1, in_registers=True) for n in (16, 64, 128)},
    **{f"wgmma n{n} latency": wgmma(n, 1, 0, chain=1) for n in (64, 256)},
    "L2 latency": chase(MIB),
    "DRAM latency": chase(256 * MIB),
    **{f"TMA of {size} B from L2": bulk_copy(size, MIB) for size in (1024, 32768)},
    **{f"TMA of {size} B from DRAM": bulk_copy(size, 256 * MIB) for size in (1024, 32768)},
}


def source(probe: Probe) -> str:
    initial = "".join(f"add.u32 %r{n}, %r0, {n};" for n in range(1, probe.registers))
    folded = "".join(f"xor.b32 %r0, %r0, %r{n};" for n in range(1, probe.registers))
    return KERNEL.format(initial=initial, body=probe.body, folded=folded)


def cycles(probe: Probe, memory: torch.Tensor) -> float:
    cubin, _ = ptxas.assemble(ptxas.find(), source(probe), "sm_90a", line_info=False)
    function = call("cuModuleGetFunction", call("cuModuleLoadData", cubin), b"probe")
    places = torch.arange(probe.span // 8, device="cuda") * 8
    memory[: len(places)] = memory.data_ptr() + (places + LINE_STEP) % probe.span
    out = torch.zeros(3, dtype=torch.int64, device="cuda")
    values = (
        (out.data_ptr(), memory.data_ptr(), probe.rounds),
        (ctypes.c_void_p, ctypes.c_void_p, ctypes.c_uint32),
    )
    for _ in range(2):
        if probe.span > MIB:
            memory[len(memory) // 2 :].zero_()  # Empties L2.
        call("cuLaunchKernel", function, 1, 1, 1, probe.threads, 1, 1, 0, 0, values, 0)
    return round(int(out[0]) / (probe.rounds * probe.count), 2)


def streams() -> dict[str, float]:
    """Microseconds for a launch that does nothing, and GB/s of DRAM."""
    x, y = torch.empty((2, 256 * MIB), dtype=torch.float32, device="cuda")
    work = {
        "launch": lambda: x[:1].zero_(),
        "copy": lambda: torch.neg(x, out=y),
        "read": x.sum,
        "write": y.zero_,
    }

    def contender(function: object) -> timing.Contender:
        def capture(calls: int) -> timing.Replay:
            with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
                for _ in range(calls):
                    function()  # type: ignore[operator]
            return graph.replay

        return timing.Contender(capture, 1)

    seconds = timing.compare({name: contender(each) for name, each in work.items()}, seconds=0.4).seconds
    moved = {"copy": 2 * x.nbytes, "read": x.nbytes, "write": x.nbytes}
    rates = {f"DRAM {name}, GB/s": round(size / seconds[name] / 1e9) for name, size in moved.items()}
    return {"launch, us": round(seconds["launch"] * 1e6, 2), **rates}


def main() -> None:
    memory = torch.zeros(512 * MIB // 8, dtype=torch.int64, device="cuda")
    with active(gpu_numbered(0)):
        for name, probe in PROBES.items():
            print(f"{name}: {cycles(probe, memory)} cycles", flush=True)
    print(json.dumps(streams(), indent=1))


if __name__ == "__main__":
    main()
