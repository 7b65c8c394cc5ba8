"""`ops.attention` and `ops.paged_attention` against float64, under the simulator's checker and on a GPU."""

import itertools

import numpy as np
import pytest
from attentiontest import assert_close, draw, operands, reference
from ml_dtypes import bfloat16

import mlsysc
from mlsysc import lang, ops
from mlsysc.ops.attending.forms import Lengths, plain_form
from mlsysc.ops.places import gpu_for
from mlsysc.ops.variants import program_for
from mlsysc.runtime.arrays.view import HOST


@pytest.mark.parametrize(
    ("sizes", "dtype", "causal"),
    [
        ((1, 2, 2, 130, 300, 128), bfloat16, False),
        ((2, 1, 1, 400, 400, 64), np.float16, True),
        ((1, 1, 1, 200, 150, 96), np.float16, "top_left"),
        ((1, 1, 1, 70, 200, 256), bfloat16, True),
        ((2, 8, 2, 45, 140, 128), np.float16, True),
        ((1, 6, 2, 20, 140, 64), np.float16, True),
        ((1, 16, 1, 9, 33, 64), np.float16, False),
    ],
)
def test_results_and_log_sums(device, sizes, dtype, causal):
    q, k, v = operands(*sizes, dtype)
    result, lse = ops.attention(q, k, v, causal, return_lse=True, device=device)
    expected, expected_lse = reference(q, k, v, causal)
    assert_close(result, expected)
    np.testing.assert_allclose(lse, expected_lse, atol=1e-3)


@pytest.mark.parametrize(
    "schedule",
    [
        "tile=128x176x128",
        "lazy_rescale=0,polynomial_exp2=25",
        "ping_pong=1",
        "overlap=0,ping_pong=0,split_masks=0,longest_first=0",
        "warp_specialize=0",
        "ctas=1",
    ],
)
def test_schedules(device, schedule):
    q, k, v = operands(1, 1, 1, 300, 400, 128)
    k[:, :, 200:] *= 3  # The peak must move after the first block.
    assert_close(ops.attention(q, k, v, True, schedule=schedule, device=device), reference(q, k, v, True)[0])


def test_rows_that_see_no_key_are_zero(device):
    q, k, v = operands(1, 1, 1, 5, 2, 64)
    result, lse = ops.attention(q, k, v, True, return_lse=True, device=device)
    assert not result[0, 0, :3].any() and (lse[0, 0, :3] == -np.inf).all()
    assert_close(result, reference(q, k, v, True)[0])


@pytest.mark.parametrize(("causal", "seen"), [(True, 126), ("top_left", 1)])
def test_causal_alignment(device, causal, seen):
    q, k, v = (np.zeros((1, 1, length, 64), np.float16) for length in (3, 128, 128))
    _, lse = ops.attention(q, k, v, causal, return_lse=True, device=device)
    assert np.exp(lse[0, 0]).round().tolist() == [seen, seen + 1, seen + 2]


def test_empty_sizes(device):
    q, k, v = operands(1, 2, 2, 5, 0, 64)
    assert not ops.attention(q, k, v, device=device).any()
    assert ops.attention(k, q, q, device=device).shape == k.shape


@pytest.mark.parametrize(("size", "scale"), [(6e4, None), (30, None), (1, -0.3), (1, 1e-50)])
def test_extreme_scores(device, size, scale):
    q, k, v = operands(1, 1, 1, 20, 300, 64)
    q, k = (
        np.round(np.clip(x, -1, 1) * 4).astype(np.float16) * np.float16(2 ** int(np.log2(size / 4)))
        for x in (q, k)
    )
    assert_close(ops.attention(q, k, v, scale=scale, device=device), reference(q, k, v, scale=scale)[0])


def test_strided_inputs_run_in_place(device):
    q, k, v = draw((2, 70, 3, 2, 64)).transpose(2, 0, 3, 1, 4)
    out = np.zeros((2, 70, 2, 64), np.float16).swapaxes(1, 2)
    ops.attention(q, k, v, out=out, device=device)
    assert_close(out, reference(q, k, v)[0])
    with pytest.raises(mlsysc.LaunchError, match="out is written, but it overlaps q"):
        ops.attention(out, k, v, out=out, device=device)
    gpu = gpu_for("sm_90a", HOST, device)
    assert program_for(plain_form("f16", 64), Lengths(4, 70, 70), "sm_90a", "", gpu).last_run.copied == ()


@pytest.mark.parametrize("kv_heads", [1, 4])
def test_sequences_of_different_lengths(device, kv_heads):
    query_starts, key_starts = (
        np.cumsum([0, *n], dtype=np.int32) for n in ([3, 0, 140, 33, 2], [200, 5, 140, 0, 1])
    )
    q, k, v = draw((178, 4, 64)), draw((346, kv_heads, 64)), draw((346, kv_heads, 64), seed=1)
    k[200:205] = v[200:205] = np.nan  # The keys of the sequence that has no query.
    result, lse = ops.attention(
        q, k, v, True, query_starts=query_starts, key_starts=key_starts, return_lse=True, device=device
    )
    for n in (0, 2, 3, 4):
        mine, keys = slice(*query_starts[n : n + 2]), slice(*key_starts[n : n + 2])
        expected = reference(*(x.swapaxes(0, 1)[None] for x in (q[mine], k[keys], v[keys])), True)
        assert_close(result[mine], expected[0][0].swapaxes(0, 1))
        np.testing.assert_allclose(lse[mine], expected[1][0].T, atol=1e-3)


def test_score_functions(device, variants):
    q, k, v = operands(1, 4, 2, 70, 200, 64)
    capped = ops.attention(q, k, v, score=variants.soft_cap(2.0), device=device)
    assert_close(capped, reference(q, k, v, score=lambda s, *_: 2 * np.tanh(s / 2))[0])
    biased = ops.attention(q, k, v, True, score=variants.alibi(4), device=device)
    expected = reference(
        q, k, v, True, score=lambda s, head, query, key: s + 4.0 ** -(head + 1) * (key - query)
    )
    assert_close(biased, expected[0])


def test_an_integer_mask_and_the_lowest_finite_scores(device):
    lowest = float(np.finfo(np.float32).min)
    q, k, v = operands(1, 1, 1, 2, 16, 64)
    result, lse = ops.attention(
        *(q, k, v),
        score=lambda s, b, h, i, j: lang.where(i == 0, lowest, s),
        mask=lambda b, h, i, j: j & 2,
        return_lse=True,
        device=device,
    )
    expected = reference(q, k, v, score=lambda s, h, i, j: s * (i > 0), mask=lambda i, j: j & 2 > 0)
    assert_close(result, expected[0])
    assert lse[0, 0, 0] == lowest


@pytest.mark.parametrize("sink", [0, 4])
def test_hidden_blocks_are_never_read(device, variants, sink):
    window = variants.sliding_window(100)
    q, k, v = operands(1, 1, 1, 100, 1000, 64)
    expected = reference(q, k, v, True, mask=lambda query, key: window(0, 0, query, key) | (key < sink))[0]
    v[:, :, 128 if sink else 0 : 768] = np.nan
    result = ops.attention(
        q, k, v, True, mask=lambda b, h, i, key: window(b, h, i, key) | (key < sink), device=device
    )
    assert_close(result, expected)


@pytest.mark.parametrize(
    ("page_size", "heads", "width", "dtype"), [(16, 8, 128, bfloat16), (64, 2, 64, np.float16)]
)
def test_paged(device, page_size, heads, width, dtype):
    lengths = np.array([0, 1, 533, 64], np.int32)
    each = -(-600 // page_size)
    table = np.random.default_rng(0).permutation(4 * each).astype(np.int32).reshape(4, each)
    q, k, v = draw((4, heads, width), dtype), *draw((2, 4 * each, page_size, 2, width), dtype)
    whole = [cache[table].reshape(4, -1, 2, width) for cache in (k, v)]
    for sequence, length in enumerate(lengths):
        for cache, keys in zip((k, v), whole, strict=True):
            keys[sequence, length:] = np.nan
            cache[table[sequence]] = keys[sequence].reshape(each, page_size, 2, width)
    result = ops.paged_attention(q, k, v, table, lengths, device=device)
    for n, length in enumerate(lengths):
        expected = reference(q[n, None, :, None], *(x[n, None, :length].swapaxes(1, 2) for x in whole))
        assert_close(result[n], expected[0][0, :, 0])


@pytest.mark.gpu
def test_lengths_may_change_between_replays_of_a_graph():
    torch = pytest.importorskip("torch")
    q, k, v = (torch.from_numpy(x).cuda() for x in (draw((2, 4, 64)), *draw((2, 64, 16, 2, 64))))
    table = torch.arange(64, dtype=torch.int32, device="cuda").view(2, 32)
    lengths, graph = torch.zeros(2, dtype=torch.int32, device="cuda"), torch.cuda.CUDAGraph()
    ops.paged_attention(q, k, v, table, lengths)
    with torch.cuda.graph(graph):
        result = ops.paged_attention(q, k, v, table, lengths)
    for new in ([500, 3], [0, 512]):
        lengths.copy_(torch.tensor(new))
        graph.replay()
        for n, length in enumerate(new):
            keys = (x.cpu().numpy().reshape(2, 1, 512, 2, 64)[n, :, :length].swapaxes(1, 2) for x in (k, v))
            assert_close(
                result[n].cpu().numpy(), reference(q[n, None, :, None].cpu().numpy(), *keys)[0][0, :, 0]
            )


@pytest.mark.parametrize("group", [1, 3, 7, 12])
def test_a_few_programs_serve_all_sizes(group):
    form, counts = plain_form("f16", 64, group=group), [1, 5, 16, 17, 64, 100, 511, 512, 1024, 5000, 10**6]
    sizes = itertools.product([1, 1000], counts, [100, 5000])
    chosen = {form.choose(Lengths(*each), "sm_90a", "") for each in sizes}
    assert chosen == set(form.variants("sm_90a", "")) and len(chosen) == (5 if group == 1 else 4)


def test_memory_is_linear_in_the_length():
    values = program_for(plain_form("f16", 64, causal=True, with_lse=True), Lengths(), "sm_90a", "").manifest[
        "values"
    ]
    assert [value["kind"] for value in values if "shape" in value] == ["argument"] * 3 + ["result"] * 2


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"q": draw((1, 4, 8, 84))}, r"q has a head dimension of 84.\s+note: .* multiple of 8 up to 256"),
        ({"bias": np.ones((3, 8), bool)}, r"bias has the shape \[3, 8\].*\[1, 4, 8, 8\]"),
        ({"dropout": 1.5}, "dropout is 1.5"),
        ({"sinks": np.ones(2, np.float32)}, r"sinks has shape \(2,\), but it should have \(4,\)"),
        ({"k_scale": np.ones(4, np.float32)}, r"k_scale has the shape \[4\].*\[1, 2\]"),
        ({"score": lambda *_: None}, "score must return a number or a tile"),
        ({"q": draw((1, 3, 8, 64))}, "k has 2 heads.*must divide the 3 heads of q"),
        ({"q": draw((4, 8, 64))}, r"q has the shape \[4, 8, 64\].*\[batch, heads, length, dim\]"),
        ({"q": draw((2, 4, 8, 64))}, "k has a batch of 1"),
        ({"k": draw((1, 2, 8, 64), np.float32)}, "k has elements of type f32"),
        ({"v": draw((1, 2, 8, 64), bfloat16)}, "v has elements of type bf16.*q has f16"),
        ({"v": draw((1, 2, 9, 64))}, r"v has the shape \[1, 2, 9, 64\]"),
        ({"causal": "left"}, "causal is 'left'"),
        ({"mask": np.ones(3)}, "mask must be a function"),
        ({"scale": float("nan")}, "scale is nan"),
        ({"schedule": "tile=128x128x128"}, "queries x keys x 64"),
    ],
)
def test_mistakes_are_named(change, message):
    arguments = dict(zip("qkv", operands(1, 4, 2, 8, 8, 64), strict=True)) | change
    with pytest.raises(mlsysc.Error, match=f"(?s){message}"):
        ops.attention(**arguments, device="sim")


def test_paged_mistakes_are_named():
    q, table, lengths = draw((1, 2, 64)), np.zeros((1, 1), np.int32), np.zeros(1, np.int32)
    with pytest.raises(
        mlsysc.LaunchError, match=r"pages of 8 tokens.\s+note: a page size is a multiple of 16"
    ):
        ops.paged_attention(q, *draw((2, 1, 8, 2, 64)), table, lengths)
    with pytest.raises(mlsysc.LaunchError, match="seq_lens has a batch of 2"):
        ops.paged_attention(q, *draw((2, 1, 16, 2, 64)), table, np.zeros(2, np.int32))
