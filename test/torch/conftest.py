import pytest


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def place(request):
    """Where the tensors are. Those on the CPU go to the simulator."""
    torch = pytest.importorskip("torch")
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a CUDA build of PyTorch")
    torch.manual_seed(0)
    torch.compiler.reset()
    return request.param


@pytest.fixture
def small(place):
    """Draws tensors of small integers, whose products are exact."""
    import torch

    return lambda *shape, dtype=torch.float16: torch.randint(-2, 3, shape, device=place).to(dtype)
