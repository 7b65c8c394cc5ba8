"""The table of ATen ops, against PyTorch's own samples for each op.

The default is a seeded slice. MLSYSC_OPINFO=N draws N samples of every op and type.
"""

import os
import random
from functools import partial

import pytest

torch = pytest.importorskip("torch")
pytest.importorskip("expecttest")

SAMPLES = int(os.environ.get("MLSYSC_OPINFO", "0"))
TYPES = torch.float32, torch.bfloat16, torch.int64, torch.int8, torch.uint8, torch.bool
# All of these must be ours in float32, gradients included.
COVERED = """
    abs add addcmul addmm all amax amin any arange argmax argmin argsort baddbmm bmm cat ceil chunk clamp
    clone constant_pad_nd copysign cos cosh cumsum div.no_rounding_mode einsum eq erf exp exp2 expand expm1
    flip floor fmax full_like gather ge gt histc index_add index_copy index_put index_select isinf isnan le
    lerp linalg.vector_norm log log10 log1p log2 log_softmax logical_and logical_not logical_or logical_xor
    logsumexp lt masked_fill matmul max.binary max.reduction_with_dim mean min.reduction_with_dim mm mul
    nan_to_num narrow ne neg permute pow reciprocal repeat reshape roll round rsqrt rsub scatter scatter_add
    select select_scatter sigmoid sign sin slice slice_scatter softmax sort split sqrt squeeze stack std sub
    sum tan tanh to topk transpose tril triu trunc unbind unsqueeze var var_mean view where __getitem__
    nn.functional.adaptive_avg_pool1d nn.functional.avg_pool2d nn.functional.avg_pool3d
    nn.functional.batch_norm nn.functional.binary_cross_entropy_with_logits nn.functional.conv1d
    nn.functional.conv2d nn.functional.conv_transpose2d nn.functional.cross_entropy nn.functional.elu
    nn.functional.embedding nn.functional.gelu nn.functional.glu nn.functional.group_norm
    nn.functional.hardswish nn.functional.interpolate.bilinear nn.functional.interpolate.nearest
    nn.functional.layer_norm nn.functional.leaky_relu nn.functional.linear nn.functional.max_pool2d
    nn.functional.mse_loss nn.functional.nll_loss nn.functional.pad.reflect nn.functional.pixel_shuffle
    nn.functional.relu nn.functional.rms_norm nn.functional.silu nn.functional.softplus cumprod
    div.floor_rounding div.trunc_rounding prod
"""
OF_INTEGERS = """
    bitwise_and bitwise_left_shift bitwise_not bitwise_right_shift bitwise_xor fmod remainder
"""
# What `rest="error"` may still refuse.
LIMITS = ("not in our table", "depend", "of floats", "powers", "pools integers", "float32 only")


def compiled(function, reports):
    from functorch.compile import aot_function, make_boxed_func

    from mlsysc.torch.decompositions import decompositions
    from mlsysc.torch.graphs import compile_graph
    from mlsysc.torch.settings import Settings

    settings = Settings.of(None, {"rest": "error", "device": "sim", "report": reports.append})

    def compiler(graph, _):
        run = compile_graph(graph, settings, "sample")
        return make_boxed_func(lambda *inputs: run(list(inputs)))

    return aot_function(
        function, compiler, decompositions=decompositions(False), keep_inference_input_mutations=True
    )


def outcome(function, tensors):
    tensors = [x.detach().clone().requires_grad_(x.requires_grad) for x in tensors]
    results = torch.utils._pytree.tree_leaves(function(*tensors))
    differentiable, leaves = ([x for x in each if x.requires_grad] for each in (results, tensors))
    if not differentiable:
        return results, ()
    weights = [torch.arange(x.numel()).view(x.shape).cos().to(x.dtype) for x in differentiable]
    return results, torch.autograd.grad(
        differentiable, leaves, weights, allow_unused=True, materialize_grads=True
    )


def check(op, sample, dtype):
    """Gives the reason if the sample cannot be compared."""
    from torch._subclasses import fake_tensor

    import mlsysc

    leaves, tree = torch.utils._pytree.tree_flatten((sample.input, sample.args, sample.kwargs))
    tensors = [x for x in leaves if isinstance(x, torch.Tensor)]

    def function(*tensors):
        given = iter(tensors)
        first, args, kwargs = tree.unflatten(
            [next(given) if isinstance(x, torch.Tensor) else x for x in leaves]
        )
        return op(first, *args, **kwargs)

    try:
        theirs = outcome(function, tensors)
        if op.name in ("sort", "argsort", "topk") and len(tensors[0].unique()) < tensors[0].numel():
            return "ties may come in any order"
        ours = outcome(compiled(function, []), tensors)
    except mlsysc.CompileError as error:
        headline, *reasons, _ = str(error).splitlines()
        assert "left to PyTorch" in headline and all(any(map(line.count, LIMITS)) for line in reasons), error
        return str(error)
    except (fake_tensor.DynamicOutputShapeException, fake_tensor.DataDependentOutputException):
        return "its sizes depend on the data"
    rtol, atol = (
        1e-4,
        1 if dtype == torch.uint8 and "interpolate" in op.name else 1e-4,
    )  # That is in fixed point.
    if dtype == torch.bfloat16:  # On the CPU, some of PyTorch's sums are that narrow too.
        rtol, atol = 2e-2, 2e-2 * max([1, *theirs[0][0].float().nan_to_num(0, 0, 0).abs().flatten().tolist()])
    torch.testing.assert_close(
        ours, theirs, rtol=rtol, atol=atol, equal_nan=True, msg=partial(described, sample)
    )
    return None


def described(sample, message):
    return f"{message}\n{sample.summary()}"


@pytest.fixture(scope="module")
def infos():
    from torch.testing._internal.common_methods_invocations import op_db

    return {op.full_name: op for op in op_db}


@pytest.mark.parametrize("name", (COVERED + OF_INTEGERS).split())
def test_an_op_gives_what_pytorch_gives(name, infos, evaluated):
    op, chance = infos[name], random.Random(name)
    first, *others = (
        dtype for dtype in TYPES[2 * (name in OF_INTEGERS.split()) :] if op.supports_dtype(dtype, "cpu")
    )
    reasons = []
    for dtype in [first, *(others if SAMPLES else chance.sample(others, min(len(others), 1)))]:
        with_gradients = dtype == torch.float32 and op.supports_autograd
        samples = list(op.sample_inputs("cpu", dtype, requires_grad=with_gradients))
        count = SAMPLES or (2 if dtype == first else 1)
        reasons += [check(op, sample, dtype) for sample in chance.sample(samples, min(count, len(samples)))]
    assert None in reasons, reasons[0]
