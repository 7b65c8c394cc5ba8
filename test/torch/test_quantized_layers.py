"""`quantize` swaps a model's layers for ones that compile whole, keep their scales and pass gradients on."""

import pytest

from mlsysc import ops

torch = pytest.importorskip("torch")
nn = torch.nn


def test_a_quantized_model():
    from mlsysc.torch.layers import QuantizedLinear, quantize

    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(128, 32), nn.ReLU(), nn.Linear(32, 8)).half()
    assert quantize(model, symmetric=False, skip=["2"]) is model
    assert [type(layer) for layer in model] == [QuantizedLinear, nn.ReLU, nn.Linear]
    weight, layer = model[0].quantized_weight.dequantize(), model[0]
    assert torch.equal(layer.bfloat16().half().quantized_weight.dequantize(), weight)
    layer.load_state_dict(layer.state_dict())

    x = torch.randn(2, 3, 128).half().requires_grad_()
    result = torch.compile(layer, backend="aot_eager", fullgraph=True)(x)
    torch.testing.assert_close(result.float(), x.float() @ weight.T + layer.bias, atol=3e-3, rtol=3e-3)
    result.sum().backward()
    torch.testing.assert_close(x.grad.float(), weight.sum(0).expand(2, 3, -1), atol=3e-3, rtol=3e-3)
    assert (layer.bias.grad == 6).all()


@pytest.mark.parametrize("bits", [4, 8, "mxfp4"])
def test_tensors_pack_as_arrays_do(bits):
    w = torch.randn(5, 200).half()
    ours, theirs = (ops.QuantizedWeight.quantize(each, bits, 40, False) for each in (w, w.numpy()))
    assert torch.equal(ours.dequantize(), theirs.to("cpu").dequantize())
