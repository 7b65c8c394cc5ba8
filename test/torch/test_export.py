"""`mlsysc.torch.export`, and its programs away from PyTorch."""

import shutil
import subprocess
import sys

import numpy as np
import pytest

import mlsysc

torch = pytest.importorskip("torch")
pytest.importorskip("safetensors")
pytestmark = pytest.mark.ptxas


class Counting(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.layer = torch.nn.Embedding(10, 32), torch.nn.Linear(32, 16)
        self.register_buffer("calls", torch.zeros((), dtype=torch.int64))

    def forward(self, words, scale=1.0):
        self.calls += 1
        return {"hidden": self.layer(self.words(words)).T * scale, "calls": self.calls * words.shape[0]}


@pytest.fixture(scope="module")
def model():
    torch.manual_seed(0)
    return Counting().bfloat16()


@pytest.fixture(scope="module")
def exported(model):
    import mlsysc.torch

    shapes = {"words": {0: torch.export.Dim("length", max=100)}, "scale": None}
    return mlsysc.torch.export(model, (torch.arange(4),), {"scale": 2.0}, dynamic_shapes=shapes)


@pytest.fixture
def saved(exported, tmp_path):
    exported.weights["calls"][...] = 0
    exported.save(tmp_path / "model.cubin")
    return tmp_path / "model.cubin"


def test_it_gives_what_the_model_gives_and_keeps_its_state(saved, model, place):
    words, program = torch.tensor([3, 1, 4, 1, 5, 9, 2]), mlsysc.load(saved)
    hidden, calls = program(words.to(place), device="sim" if place == "cpu" else "gpu")
    torch.testing.assert_close(hidden.cpu(), model(words, 2.0)["hidden"])
    assert (calls, program(words.to(place), device="sim" if place == "cpu" else "gpu")[1]) == (7, 14)
    with pytest.raises(mlsysc.LaunchError, match="at most 100"):
        program(torch.zeros(101, dtype=torch.int64))
    with pytest.raises(mlsysc.LaunchError, match=r"takes 1 inputs \(\?xi64\), not 2"):
        program(words, words)


def test_it_runs_without_pytorch_or_mlir(saved, model):
    script = (
        "import sys; sys.modules['torch'] = sys.modules['mlir'] = None\n"
        "import numpy, mlsysc\n"
        "numpy.save('hidden.npy', mlsysc.load('model.cubin')(numpy.arange(3))[0].astype('f4'))\n"
    )
    subprocess.run([sys.executable, "-c", script], cwd=saved.parent, check=True, timeout=60)
    hidden = torch.from_numpy(np.load(saved.parent / "hidden.npy")).bfloat16()
    torch.testing.assert_close(hidden, model(torch.arange(3), 2.0)["hidden"])


def test_its_weights_are_plain_safetensors_and_its_linalg_compiles(saved, exported, model, cli):
    from safetensors.torch import load_file

    weights = load_file(saved.with_suffix(".safetensors"))
    assert weights.keys() == model.state_dict().keys()
    assert torch.equal(weights["layer.weight"], model.layer.weight)
    assert "tile.dot" in cli("-", "--emit=tile", stdin=exported.linalg).out


def test_wrong_weights_are_refused_and_a_checkpoint_is_kept(saved, exported):
    from safetensors.torch import load_file, save_file

    file = saved.with_suffix(".safetensors")
    save_file(load_file(file) | {"layer.bias": torch.zeros(16)}, file)
    with pytest.raises(mlsysc.LaunchError, match=r"has no weight 'layer\.bias' of the type 16xbf16"):
        mlsysc.load(saved)
    with pytest.raises(mlsysc.LaunchError, match="is not from mlsysc, so it was left"):
        exported.save(saved)
    file.write_bytes(file.read_bytes()[:-1])
    with pytest.raises(mlsysc.LaunchError, match="cannot read its weights"):
        mlsysc.load(saved)


def test_c_loads_its_weights(saved, exported, cli, tmp_path):
    """The driver is four functions on host memory. `model_run` is only checked to take the weights."""
    if not shutil.which("cc"):
        pytest.skip("needs a C compiler")
    assert cli("export", saved, "--prefix=model").status == 0
    (tmp_path / "cuda.h").write_text(
        "#include <stdlib.h>\n#include <string.h>\n"
        "typedef char *CUdeviceptr; typedef void *CUstream;\n"
        "typedef enum { CUDA_SUCCESS, CUDA_ERROR_INVALID_VALUE } CUresult;\n"
        "#define cuMemAlloc(to, bytes) (*(to) = malloc(bytes), CUDA_SUCCESS)\n"
        "#define cuMemcpyHtoD(to, from, bytes) (memcpy(to, from, bytes), CUDA_SUCCESS)\n"
        "#define cuMemFree free\n"
    )
    at = list(exported.weights).index("layer.bias")
    (tmp_path / "main.c").write_text(
        '#include "model.h"\n'
        "int main(int count, char **words) {\n"
        "  model_weights w; mlsysc_array x = {0};\n"
        "  mlsysc_status status = model_load_weights(words[count - 1], &w);\n"
        "  (void)sizeof model_run(0, 0, x, model_WEIGHTS(w), x, x, 0, 0);\n"
        "  if (status.code) return fputs(status.message, stdout), 1;\n"
        f"  fwrite(w.arrays[{at}].data, 2, w.arrays[{at}].shape[0], stdout);\n"
        "  model_free_weights(&w);\n"
        "}\n"
    )
    subprocess.run(["cc", "-std=c11", "-Wall", "-Werror", "-I.", "main.c", "-o", "main"], check=True)
    good, bad = (
        subprocess.run(["./main", name], capture_output=True) for name in ("model.safetensors", "main.c")
    )
    assert good.stdout == exported.weights["layer.bias"].tobytes()
    assert b"main.c is missing, or does not hold this model's weights" in bad.stdout


def test_an_op_that_we_lack_is_refused():
    import mlsysc.torch

    with pytest.raises(mlsysc.CompileError, match=r"aten.rand.*: it is not in our table"):
        mlsysc.torch.export(Noisy(), torch.ones(3))


class Noisy(torch.nn.Module):
    def forward(self, x):
        return x + torch.rand(3)
