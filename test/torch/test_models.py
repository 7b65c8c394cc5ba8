"""Whole models of `transformers`, with no op left to PyTorch."""

import copy
import os

import pytest

torch = pytest.importorskip("torch")
hf = pytest.importorskip("transformers")

FAMILIES = "llama", "qwen3_moe", "bert", "gpt2", "vit", "resnet"


@pytest.fixture
def family(request, monkeypatch):
    monkeypatch.syspath_prepend(request.path.parent)
    import families

    return lambda name: getattr(families, name)()


def moved(inputs, place, dtype):
    return {name: x.to(place, dtype if x.is_floating_point() else None) for name, x in inputs.items()}


def distance(tensors, exact):
    flat = [torch.cat([x.detach().double().flatten() for x in each]) for each in (tensors, exact)]
    return float((flat[0] - flat[1]).norm() / flat[1].norm())


def step(model, run, inputs, autocast=False):
    model.zero_grad()
    with torch.autocast(model.device.type, torch.bfloat16, enabled=autocast):
        result = run(**inputs)
    result.loss.backward()
    return [result.logits], [parameter.grad for parameter in model.parameters()], list(model.buffers())


def check_training(name, family, compiled, place):
    """We may be twice as far from float64 as eager PyTorch is. GPT-2 is float32 under autocast."""
    model, inputs = family(name)
    dtype = torch.float32 if name == "gpt2" else torch.bfloat16
    model, inputs = model.to(place, dtype), moved(inputs, place, dtype)
    wide, ours = copy.deepcopy(model).double(), copy.deepcopy(model)
    if name == "qwen3_moe":
        wide.set_experts_implementation("eager")
    exact = step(wide, wide, moved(inputs, place, torch.float64))
    eager = step(model, model, inputs, name == "gpt2")
    got = step(ours, compiled(ours), inputs, name == "gpt2")
    for part in range(3 if name == "resnet" else 2):
        assert distance(got[part], exact[part]) <= 2 * distance(eager[part], exact[part])
    assert [x.grad.stride() for x in ours.parameters()] == [x.grad.stride() for x in model.parameters()]


@pytest.mark.parametrize("name", FAMILIES)
def test_the_linalg_of_each_family_trains(name, family, compiled, evaluated):
    check_training(name, family, compiled, "cpu")


@pytest.mark.parametrize("name", FAMILIES)
def test_the_kernels_of_each_family_train(name, family, compiled, place):
    if place == "cpu" and name not in os.environ.get("MLSYSC_FAMILIES", "").split(","):
        pytest.skip("simulating a family takes a minute: name it in MLSYSC_FAMILIES")
    check_training(name, family, compiled, place)


def test_decoding_updates_a_static_cache_in_place(family, compiled, place):
    model, inputs = family("llama")
    model, words = model.to(place, torch.bfloat16).eval(), inputs["input_ids"][:1].to(place)
    caches = [hf.StaticCache(model.config, max_cache_len=32) for _ in range(2)]
    ours = compiled(model, mode="reduce-overhead" if place == "cuda" else None)
    with torch.no_grad():
        for cache in caches:
            model(words[:, :4], past_key_values=cache, use_cache=True)
        for word in words[:, 4:].split(1, 1):
            got, wanted = (
                run(word.contiguous(), past_key_values=cache, use_cache=True).logits
                for run, cache in zip((ours, model), caches, strict=True)
            )
            assert distance([got], [wanted]) < 0.02
    torch.testing.assert_close(*(cache.layers[0].keys for cache in caches), rtol=0.02, atol=0.02)


def test_a_real_checkpoint(compiled, place):
    name = "sentence-transformers/all-MiniLM-L6-v2"
    try:
        tokenizer, model = hf.AutoTokenizer.from_pretrained(name), hf.AutoModel.from_pretrained(name)
    except OSError as error:
        pytest.skip(f"cannot download {name}: {error}")
    inputs = tokenizer(
        ["A cat sleeps.", "Compilers are fun to write."], padding=True, return_tensors="pt"
    ).to(place)
    reports = []
    with torch.no_grad():
        exact = model.to(place, torch.float64)(**inputs).last_hidden_state
        eager = model.half()(**inputs).last_hidden_state
        ours = compiled(model, report=reports.append)(**inputs).last_hidden_state
    assert distance([ours], [exact]) <= 2 * distance([eager], [exact])
    (report,) = reports
    assert not report.left
    assert report.programs <= 7, "its six equal layers compile once"


def test_an_encoder_exports_with_its_attention(family, place):
    import mlsysc.torch

    model, inputs = family("bert")
    model, inputs = model.bert.to(place).half().eval(), moved(inputs, place, None)
    program = mlsysc.torch.export(model, (inputs["input_ids"], inputs["attention_mask"]))
    hidden = program(inputs["input_ids"], inputs["attention_mask"], device="sim" if place == "cpu" else "gpu")
    assert distance([hidden], [model(inputs["input_ids"], inputs["attention_mask"])[0]]) < 2e-3
