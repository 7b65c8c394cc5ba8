"""The models of whole_models.py: unmodified classes of `transformers`, with random weights."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import transformers as hf

LLAMA_1B = {
    "hidden_size": 2048,
    "intermediate_size": 8192,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
}
LLAMA_WORDS = 128256
CACHE_LENGTH = 1024


@dataclass
class Work:
    model: Any
    inputs: dict[str, Any]
    trains: bool = False
    autocast: bool = False
    mode: str | None = None
    is_random: bool = False
    """Whether dropout makes every step differ."""

    def step(self, model: Any) -> Callable[[], torch.Tensor]:
        """One step of `model`, which is this work's or that compiled. It gives a result, or a gradient."""

        def infer() -> torch.Tensor:
            with torch.no_grad():
                return model(**self.inputs)[0]

        def train() -> torch.Tensor:
            self.model.zero_grad()
            with torch.autocast("cuda", torch.bfloat16, enabled=self.autocast):
                loss = model(**self.inputs).loss
            loss.backward()
            return next(self.model.parameters()).grad

        return train if self.trains else infer


class Decoding(Work):
    def step(self, model: Any) -> Callable[[], torch.Tensor]:
        """Each contender has a cache of its own, half full at every step."""
        cache = hf.StaticCache(self.model.config, max_cache_len=CACHE_LENGTH)
        with torch.no_grad():
            self.model(self.inputs["input_ids"].repeat(1, CACHE_LENGTH // 2), past_key_values=cache)
        lengths = [layer.cumulative_length for layer in cache.layers]
        half = [length.clone() for length in lengths]

        def decode() -> torch.Tensor:
            with torch.no_grad():
                torch._foreach_copy_(lengths, half)
                return model(**self.inputs, past_key_values=cache)[0]

        return decode


def _words(batch: int, length: int, vocabulary: int = 30000) -> dict[str, Any]:
    return {"input_ids": torch.randint(vocabulary, (batch, length))}


def _labelled(batch: int, length: int) -> dict[str, Any]:
    inputs = _words(batch, length)
    return inputs | {"labels": inputs["input_ids"]}


def _images() -> torch.Tensor:
    return torch.randn(128, 3, 224, 224).bfloat16()


def prefill() -> Work:
    config = hf.LlamaConfig(**LLAMA_1B, num_hidden_layers=4, vocab_size=LLAMA_WORDS, use_cache=False)
    return Work(hf.LlamaModel(config).bfloat16().eval(), _words(4, 2048))


def decode() -> Work:
    config = hf.LlamaConfig(
        **LLAMA_1B, num_hidden_layers=16, vocab_size=LLAMA_WORDS, tie_word_embeddings=True
    )
    return Decoding(hf.LlamaForCausalLM(config).bfloat16().eval(), _words(1, 1), mode="reduce-overhead")


def moe() -> Work:
    config = hf.Qwen3MoeConfig(
        num_hidden_layers=2, num_experts=32, moe_intermediate_size=768, use_cache=False
    )
    return Work(hf.Qwen3MoeModel(config).bfloat16().eval(), _words(4, 2048))


def bert() -> Work:
    padded = torch.arange(512) < torch.randint(128, 513, (32, 1))
    model = hf.BertModel(hf.BertConfig(num_hidden_layers=6))
    return Work(model.bfloat16().eval(), _words(32, 512) | {"attention_mask": padded.long()})


def vit() -> Work:
    return Work(hf.ViTModel(hf.ViTConfig(num_hidden_layers=6)).bfloat16().eval(), {"pixel_values": _images()})


def resnet() -> Work:
    last = {"memory_format": torch.channels_last}
    model = hf.ResNetForImageClassification(hf.ResNetConfig(num_labels=1000)).bfloat16().to(**last)
    return Work(model.eval(), {"pixel_values": _images().to(**last)})


def gpt2_training() -> Work:
    model = hf.GPT2LMHeadModel(hf.GPT2Config(n_layer=4, use_cache=False))
    model.loss_type = "ForCausalLM"  # Without one it logs a warning, which breaks the graph.
    return Work(model, _labelled(16, 1024), trains=True, autocast=True, is_random=True)


def llama_training() -> Work:
    config = hf.LlamaConfig(**LLAMA_1B, num_hidden_layers=3, vocab_size=32000, use_cache=False)
    return Work(hf.LlamaForCausalLM(config).bfloat16(), _labelled(4, 2048), trains=True)


MODELS = {
    make.__name__: make for make in (prefill, decode, moe, bert, vit, resnet, gpt2_training, llama_training)
}
