"""What is changed in a graph before it is compiled: layouts, masks and the passes of a loss."""

import pytest

torch = pytest.importorskip("torch")
F = torch.nn.functional


def with_gradients(function, tensors):
    results = function(*tensors)
    return *results, *torch.autograd.grad(sum(x.float().sum() for x in results), tensors)


@pytest.mark.parametrize("dynamic", [False, True])
def test_convolutions_get_their_channels_last_and_results_keep_their_strides(compiled, evaluated, dynamic):
    def model(x, first, second):
        y = F.conv2d(x, first, padding=1).relu()
        z = F.conv2d(y, second)
        return z, z[:, 1:].transpose(2, 3), (y * 2).flatten(1).sum(1), (y + 1).as_strided((5,), (3,)) + 1

    shapes = (2, 8, 5, 6), (16, 8, 3, 3), (8, 16, 1, 1)
    tensors = [torch.randint(-1, 2, shape).half().requires_grad_() for shape in shapes]
    tensors[1].data *= torch.rand(16, 8, 3, 3) < 0.1
    ours, theirs = (with_gradients(each, tensors) for each in (compiled(model, dynamic, rest="eager"), model))
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0, check_stride=True)
    assert ours[0].untyped_storage().data_ptr() == ours[1].untyped_storage().data_ptr()
    assert dynamic or "tensor<2x5x6x16xf16>" in evaluated[0]


@pytest.fixture
def attentions(monkeypatch):
    """The keywords of each call of our attention, which is not run."""
    calls = []
    monkeypatch.setattr("mlsysc.ops.attending.attention", lambda *_, **keywords: calls.append(keywords))
    return calls


def test_masks_lose_what_hides_nothing_and_what_is_causal(compiled, evaluated, attentions):
    def attend(q, is_real):
        at, row = torch.arange(8), is_real[:, None, None]
        everything, causal = (at[:, None] + 0 >= 0).expand(2, 1, 8, 8), at <= at[:, None]
        packed = (at.diff(prepend=at[:1] - 1) != 1).cumsum(0)
        masks = everything, everything & row, at[:, None] - 1 >= 0
        masks += causal & (packed == packed[:, None]), causal & row, at < at[:, None], causal[7:]
        return [F.scaled_dot_product_attention(q, q, q, mask) for mask in masks]

    compiled(attend)(torch.ones(2, 1, 8, 16).half(), torch.ones(2, 8).bool())
    assert [(getattr(call["bias"], "shape", None), bool(call["causal"])) for call in attentions] == [
        *[(None, False), ((2, 1, 1, 8), False), ((8, 1), False)],
        *[(None, True), ((2, 1, 1, 8), True), ((8, 8), False), (None, False)],
    ]


def test_attention_writes_its_result_as_the_next_product_reads_it(compiled, evaluated, attentions):
    def attend(q, w):
        return F.scaled_dot_product_attention(q, q, q).contiguous().transpose(1, 2).flatten(2) @ w

    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        compiled(attend)(torch.ones(2, 3, 8, 16).half(), torch.ones(48, 8).half())
    assert attentions[0]["out"].transpose(1, 2).is_contiguous()


def test_a_cross_entropy_of_long_rows_is_summed_in_pieces(compiled, evaluated, monkeypatch):
    monkeypatch.setattr("mlsysc.torch.losses.MAX_ROW", 16)
    monkeypatch.setattr("mlsysc.torch.losses.PIECE", 8)

    def loss(logits):
        return F.cross_entropy(logits, labels), logits.softmax(-1).square()

    logits, labels = torch.randn(4, 27) * 30, torch.tensor([26, -100, 0, 9])
    logits[0, :16] = -torch.inf
    leaves = [logits.requires_grad_()]
    torch.testing.assert_close(*(with_gradients(each, leaves) for each in (compiled(loss), loss)))
    assert "tensor<4x4x8xf32>" in evaluated[0]
    with torch.no_grad():
        logits[2], logits[3, 5] = -torch.inf, torch.inf
        torch.testing.assert_close(compiled(loss)(logits), loss(logits), equal_nan=True)


def test_rows_that_are_all_put_somewhere_are_gathered_instead(compiled, small, place):
    def unsorted(x, old, order):
        return old.index_put((order,), x).view(3, 2, 40).sum(1)

    arguments = small(6, 40), small(6, 40), torch.tensor([4, -1, 0, 1, 4, 2], device=place)
    arguments[0][4] = arguments[0][0]  # Either may win.
    torch.testing.assert_close(compiled(unsorted)(*arguments), unsorted(*arguments))


def test_weights_with_their_taps_last_are_reordered_by_a_kernel_of_their_own(compiled, small, place):
    x, weight, reports = small(1, 16, 140), small(16, 16, 3), []
    ours = compiled(lambda *args: F.conv1d(*args, padding=1), report=reports.append)(x, weight)
    torch.testing.assert_close(ours, F.conv1d(x, weight, padding=1), rtol=0, atol=0, check_stride=True)
    assert reports[0].launches <= 3


@pytest.mark.parametrize("taps, is_last", [((2, 3), False), ((2, 3), True), ((1, 1), False)])
def test_windows_that_tile_an_image_are_products_both_ways(compiled, evaluated, taps, is_last):
    def embed(x, weight, bias):
        return (F.conv2d(x, weight, bias, taps).square(),)

    x = torch.randn(2, 3, 5, 7).to(memory_format=torch.channels_last if is_last else torch.contiguous_format)
    leaves, reports = [each.requires_grad_() for each in (x, torch.randn(4, 3, *taps), torch.randn(4))], []
    ours = with_gradients(compiled(embed, rest="eager", report=reports.append), leaves)
    theirs = with_gradients(embed, leaves)
    torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=1e-4)
    assert [x.stride() for x in ours[:2]] == [x.stride() for x in theirs[:2]]
    assert not any(report.left for report in reports)
