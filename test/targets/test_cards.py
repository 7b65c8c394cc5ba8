"""The less common cards, and what a cluster needs of an SM."""

import pytest

from mlsysc import lang, testing
from mlsysc.lang import array, f16, f32, i8, i32


@lang.kernel
def product(a, b, *, result):
    out = lang.empty((a.shape[0], 64), result)
    for i, _ in lang.grid(a.shape[0] // 128, 1):
        total = lang.zeros((128, 64), result)
        for at in range(0, 64, 32):
            total += a.load((i * 128, at), (128, 32)) @ b.load((0, at), (64, 32)).T
        out.store((i * 128, 0), total)
    return out


def specialized(type, result, rows=128):
    return product.specialize(array(type, rows, 64), array(type, 64, 64), result=result)


@pytest.mark.ptxas
@pytest.mark.parametrize(
    ("target", "instruction"),
    [("sm_87", "mma.sync"), ("sm_103a", "mma.sync"), ("sm_110a", "tcgen05.mma"), ("sm_121", "mma.sync")],
)
def test_a_product_of_integers(target, instruction):
    program = testing.check(specialized(i8, i32), target=target)
    assert f".target {target}" in program.ptx
    assert instruction in program.ptx


def test_clusters_that_share_an_sm_all_find_tensor_memory():
    program = testing.check(specialized(f16, f32, 256), target="sm_103a", schedule="cluster=2x1,stages=1")
    (launch,) = program.spec.variants[0].launches
    sharers = 228 * 1024 // (launch.shared_bytes + 1024)
    assert "tcgen05.alloc" in program.ptx
    assert sharers * 64 <= 512
