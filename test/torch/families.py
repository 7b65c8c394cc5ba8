"""A tiny configuration of each family of models, as unmodified classes of `transformers`."""

import torch
import transformers as hf

WORDS = 96
DECODER = {"vocab_size": WORDS, "hidden_size": 128, "intermediate_size": 64, "num_hidden_layers": 1}
DECODER |= {"num_attention_heads": 2, "num_key_value_heads": 1, "use_cache": False}
ENCODER = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 1}
NO_DROPOUT = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}


def _text():
    words = torch.randint(WORDS, (2, 8))
    return {"input_ids": words, "labels": words}


def _images(size):
    return {"pixel_values": torch.randn(2, 3, size, size), "labels": torch.tensor([0, 1])}


def llama():
    return hf.LlamaForCausalLM(hf.LlamaConfig(**DECODER)), _text()


def qwen3_moe():
    experts = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32, "head_dim": 64}
    return hf.Qwen3MoeForCausalLM(hf.Qwen3MoeConfig(**DECODER, **experts)), _text()


def bert():
    config = hf.BertConfig(vocab_size=WORDS, max_position_embeddings=16, **ENCODER, **NO_DROPOUT)
    padded = (torch.arange(8) < torch.tensor([[8], [5]])).long()
    return hf.BertForMaskedLM(config), _text() | {"attention_mask": padded}


def gpt2():
    sizes = {"vocab_size": WORDS + 1, "n_positions": 16, "n_embd": 64, "n_layer": 1, "n_head": 1}
    plain = {"resid_pdrop": 0.0, "embd_pdrop": 0.0, "attn_pdrop": 0.0, "bos_token_id": 0, "eos_token_id": 0}
    model = hf.GPT2LMHeadModel(hf.GPT2Config(**sizes, **plain, use_cache=False))
    model.loss_type = "ForCausalLM"  # Without one it logs a warning, which breaks the graph.
    return model, _text()


def vit():
    return hf.ViTForImageClassification(hf.ViTConfig(image_size=8, patch_size=4, **ENCODER)), _images(8)


def resnet():
    config = hf.ResNetConfig(embedding_size=8, hidden_sizes=[32], depths=[1], downsample_in_first_stage=True)
    return hf.ResNetForImageClassification(config).to(memory_format=torch.channels_last), _images(16)
