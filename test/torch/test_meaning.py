"""A compiled function means what it means in eager PyTorch: values, strides, types, aliases and writes."""

import pytest

torch = pytest.importorskip("torch")
F = torch.nn.functional


def swaps(a, b):
    old = a.clone()
    a.copy_(b)
    b.copy_(old)
    return (old,)


def reads_before_and_after_a_write(a, b):
    before = a.double()
    a[1:, ::2] += b[1:, ::2]
    middle = torch.lgamma(a.abs() + 1)
    a.mul_(2)
    return before + middle, a.sum(0), a.T


def writes_a_row(a, b):
    a.index_copy_(0, b[0, :1].abs().long() % 4, b[:1])
    return (a @ b.T,)


def returns_aliases(a, b):
    y = a + b
    return y, y[1], y.T, a[:, 1:3], a, b.expand(2, 4, 6), y.clone(), a.clone()


def keeps_strides(a, b):
    return (
        a.T * 2,
        (a.T + 1).contiguous(),
        a.T.clone(),
        a[::2].exp(),
        torch.empty_like(b.T).fill_(3),
        a.T.half(),
    )


def integers(a, b):
    n, u = (a * 90).to(torch.int8), (b.abs() * 80).clamp(max=255).to(torch.uint8)
    return (
        n * n,
        n.sum(),
        u + 200,
        u > n,
        u.float() / 255,
        n // 7,
        n % -5,
        u.max(),
        n / 2,
        (n > 0).sum(1),
        u >> 1,
        u // -3,
        torch.maximum(n, torch.tensor(300)),
    )


def infinities(a, b):
    return a // (b * torch.inf), (a * torch.inf) // b


def reshapes(a, b):
    x = (a + 1).view(2, 2, 3, 2).permute(2, 3, 0, 1)
    return x.reshape(6, 4) @ b, x[:, None].expand(3, 2, 2, 2, 2).reshape(6, 8).sum(1), a.unfold(1, 2, 2) + 1


def sizes_from_data(a, b):
    return ((a * 2)[b > 0].exp() + a.sum(),)


def empty_tensors(a, b):
    return a[:0] + 1, a[:, :0] @ b[:, :0].T, torch.cat([a[:0], b]), a[:0].sum(0)


def uses_sizes(a, b):
    rows, columns = a.shape
    return (
        a / rows**0.5 + torch.arange(columns),
        F.pad(a, (1, rows))[:, -3:],
        a.flatten()[rows // 2 :] * columns,
        a.new_ones(int(columns * 1.5)),
    )


def masks(a, b):
    a = a.clone()
    a[b > 0] = 1.5
    return a, a.masked_fill(b < -1, -torch.inf).softmax(0), a.tril()


FUNCTIONS = swaps, reads_before_and_after_a_write, writes_a_row, returns_aliases, keeps_strides, integers
FUNCTIONS += reshapes, sizes_from_data, empty_tensors, uses_sizes, masks, infinities
LAYOUTS = {
    "dense": lambda x: x[:4, :6].clone(),
    "transposed": lambda x: x[:6, :4].clone().T,
    "with gaps": lambda x: x.clone()[1:5, 1::2],
}


def observed(function, layout):
    torch.manual_seed(1)
    inputs = [LAYOUTS[layout](torch.randn(6, 12)) for _ in range(2)]
    tensors = [*inputs, *function(*inputs)]
    memory = [x.untyped_storage().data_ptr() if x.numel() else None for x in tensors]
    strides = [
        [step for size, step in zip(x.shape, x.stride(), strict=True) if size > 1 and x.numel()]
        for x in tensors
    ]
    return tensors, strides, list(map(memory.index, memory))


@pytest.mark.parametrize("layout, dynamic", [("dense", True), ("transposed", False), ("with gaps", False)])
@pytest.mark.parametrize("function", FUNCTIONS)
def test_a_function_keeps_its_meaning(function, layout, dynamic, compiled, evaluated):
    if function is reshapes:
        layout = "dense"
    ours, theirs = (observed(each, layout) for each in (compiled(function, dynamic, rest="eager"), function))
    torch.testing.assert_close(ours[0], theirs[0], equal_nan=True, rtol=1e-5, atol=1e-5)
    assert ours[1:] == theirs[1:]
    assert evaluated


def test_kernels_keep_it_too(compiled):
    def together(a, b):
        return *integers(a, b)[:4], *uses_sizes(a, b), *writes_a_row(a, b)

    ours, theirs = (observed(each, "transposed") for each in (compiled(together, True), together))
    torch.testing.assert_close(ours, theirs, rtol=1e-5, atol=1e-5)


def test_dropout_is_fair_repeats_by_the_seed_and_has_its_gradient(compiled, place):
    drop = compiled(lambda x: (F.dropout(x, 0.25), F.dropout(x, 0.25)))
    x = torch.ones(64, 64, device=place, requires_grad=True)
    first, second = drop(x)
    assert set(first.unique().tolist()) == {0, torch.tensor(4 / 3).item()}
    assert abs((first == 0).float().mean() - 1 / 4) < 0.03
    assert abs((first + second == 0).float().mean() - 1 / 16) < 0.02
    torch.testing.assert_close(torch.autograd.grad(first.sum(), x)[0], first)
    assert not torch.equal(drop(x)[0], first)
    torch.manual_seed(0)
    assert torch.equal(drop(x)[0], first)


@pytest.mark.parametrize(
    "saving, fallback_random", [("checkpoint", False), ("checkpoint", True), ("budget", False)]
)
def test_a_recomputed_gradient_sees_the_same_random_numbers(saving, fallback_random, compiled, evaluated):
    def square(x):
        depth = torch.empty_like(x).bernoulli_(0.9)
        return (x * 3).clamp(max=torch.rand_like(x)) * F.dropout(x) * depth * x

    def checkpointed(x):
        return torch.utils.checkpoint.checkpoint(square, x, use_reentrant=False)

    function, budget = (square, 0.0) if saving == "budget" else (checkpointed, 1.0)
    x = torch.ones(64, requires_grad=True)
    with torch._functorch.config.patch(activation_memory_budget=budget):
        y = compiled(function, rest="eager", fallback_random=fallback_random)(x)
    assert 16 < y.count_nonzero() < 48
    torch.testing.assert_close(torch.autograd.grad(y.sum(), x)[0], 2 * y)


def test_strides_may_depend_on_the_data(compiled, evaluated):
    def function(x, mask):
        y = F.dropout(x[:, mask], 1e-9)
        y[y > 0] = 1
        return y

    x, mask = torch.randn(4, 6), torch.arange(6) > 1
    torch.testing.assert_close(compiled(function, rest="eager")(x, mask), function(x, mask))


def test_the_last_write_wins_with_deterministic_algorithms(compiled, place, deterministic):
    x, rows = torch.zeros(2, 4, device=place), torch.arange(300, device=place) % 2
    values = torch.randn(300, 4, device=place)
    with deterministic():
        assert torch.equal(compiled(lambda *x: torch.index_put(*x))(x, (rows,), values), values[-2:])


def test_random_numbers_are_the_same_wherever_they_run(compiled, evaluated):
    from mlsysc.torch.randomness import normal, uniform

    def draw(seed):
        return uniform(seed, [50, 80], torch.bfloat16), normal(seed, [4000], torch.float32)

    seed = torch.tensor(-(3**39))
    fractions, bell = draw(seed)
    torch.testing.assert_close(compiled(draw)(seed), (fractions, bell))
    assert fractions.max() < 1 and abs(fractions.float().mean() - 0.5) < 0.02
    assert abs(bell.mean()) < 0.05 and abs(bell.std() - 1) < 0.05


def test_an_index_outside_a_table_gives_nan(compiled, evaluated):
    rows = compiled(F.embedding)(torch.tensor([1, 3, -1]), torch.ones(3, 2))
    assert rows.isnan().all(1).tolist() == [False, True, True]


def test_a_large_product_is_padded_to_aligned_rows(compiled, evaluated, monkeypatch):
    monkeypatch.setattr("mlsysc.torch.decompositions.LEAST_PADDED", 8)
    leaves = [torch.randint(-2, 3, shape).half().requires_grad_() for shape in ((9, 16), (11, 16), (11,))]
    results = [function(*leaves) for function in (compiled(lambda *x: F.linear(*x)), F.linear)]
    torch.testing.assert_close(
        *((y, torch.autograd.grad(y, leaves, y.sign())) for y in results), rtol=0, atol=0
    )
    assert "tensor<9x16xf32>" in evaluated[0]


def pools_and_sorts(a, b):
    image = torch.stack([a, b])[None]
    counts = torch.histc((a * 2).round(), 5, -2, 2)
    return (
        *F.max_pool2d(image, 3, 2, 1, return_indices=True),
        F.avg_pool2d(image, 2),
        *a.topk(3),
        b.argmin(0),
        counts,
    )


def scatters(a, b):
    rows = (b[0].abs() * 9).long() % 4
    added = torch.index_add(a, 0, rows[:4], b)
    return added, torch.scatter(a, 1, b.argsort(1)[:, :2], 7.0), a.cumsum(1), a[rows].flip(1).repeat(1, 2)


def convolves(a, b):
    return (F.conv_transpose2d(a.view(1, 2, 3, 4), b.view(2, 3, 2, 2), stride=2, padding=1),)


@pytest.mark.parametrize("function", [pools_and_sorts, scatters, convolves])
def test_the_rarer_families_compile_to_kernels(function, compiled, place):
    a, b = torch.randn(2, 4, 6, device=place).unbind()
    torch.testing.assert_close(compiled(function)(a.clone(), b.clone()), function(a, b))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_gelu_of_16_bits_is_within_a_rounding_everywhere(compiled, place, dtype):
    def both(x):
        return F.gelu(x), torch.ops.aten.gelu_backward(torch.ones_like(x), x)

    x = torch.arange(-(2**15), 2**15, 7, device=place).short().view(dtype)
    for ours, exact in zip(compiled(both)(x), both(x.double()), strict=True):
        wanted = exact.to(dtype)[~x.isinf()]
        torch.testing.assert_close(
            ours[~x.isinf()], wanted, rtol=torch.finfo(dtype).eps, atol=2e-6, equal_nan=True
        )
