"""The model, as a function of its weights. They have the names and shapes of `LlamaForCausalLM` on Hugging Face."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from examples.llama import kernels


@dataclass(frozen=True)
class Config:
    vocab_size: int
    hidden_size: int
    intermediate_size: int
    num_hidden_layers: int
    num_attention_heads: int
    num_key_value_heads: int
    rms_norm_eps: float = 1e-5
    rope_theta: float = 1e5


TINY = Config(96, 32, 80, num_hidden_layers=2, num_attention_heads=4, num_key_value_heads=2)
SMOL = Config(49152, 576, 1536, num_hidden_layers=30, num_attention_heads=9, num_key_value_heads=3)


def logits_of(weights, tokens, config, ops=kernels):
    """`tokens` is (batch, length), and the result has a row for each. `ops` may be a framework's own operations."""
    by_head = *tokens.shape, -1, config.hidden_size // config.num_attention_heads
    table = weights["model.embed_tokens.weight"]
    x = ops.embed(tokens.reshape(-1), table)
    for layer in range(config.num_hidden_layers):
        own = {name.split(".")[-2]: array for name, array in weights.items() if f".layers.{layer}." in name}
        normal = ops.rms_norm(x, own["input_layernorm"], config.rms_norm_eps)
        q, k, v = (ops.linear(normal, own[f"{name}_proj"]).reshape(by_head) for name in "qkv")
        mixed = ops.attention(ops.rope(q, config.rope_theta), ops.rope(k, config.rope_theta), v)
        x = ops.linear(mixed.reshape(x.shape), own["o_proj"], x)
        normal = ops.rms_norm(x, own["post_attention_layernorm"], config.rms_norm_eps)
        hidden = ops.swiglu(ops.linear(normal, own["gate_proj"]), ops.linear(normal, own["up_proj"]))
        x = ops.linear(hidden, own["down_proj"], x)
    normal = ops.rms_norm(x, weights["model.norm.weight"], config.rms_norm_eps)
    return ops.linear(normal, weights.get("lm_head.weight", table))


def loss_of(weights, tokens, targets, config, ops=kernels):
    return ops.cross_entropy(logits_of(weights, tokens, config, ops), targets.reshape(-1))


def random_weights(config, seed=0):
    width, inner, random = config.hidden_size, config.intermediate_size, np.random.default_rng(seed)
    narrow = width // config.num_attention_heads * config.num_key_value_heads
    of_a_layer = {
        "input_layernorm": (width,),
        "post_attention_layernorm": (width,),
        **{f"self_attn.{name}_proj": (narrow if name in "kv" else width, width) for name in "qkvo"},
        **{f"mlp.{name}_proj": (inner, width) for name in ("gate", "up")},
        "mlp.down_proj": (width, inner),
    }
    shapes = {"embed_tokens": (config.vocab_size, width), "norm": (width,)}
    shapes |= {f"layers.{i}.{name}": each for i in range(config.num_hidden_layers) for name, each in of_a_layer.items()}

    def initial(shape):
        return random.standard_normal(shape, np.float32) / shape[1] ** 0.5 if shape[1:] else np.ones(shape, np.float32)

    return {f"model.{name}.weight": initial(shape) for name, shape in shapes.items()}


def load(model):
    """The configuration and the float32 weights in a folder, or under a name on the Hugging Face hub."""
    import ml_dtypes  # noqa: F401 (it teaches NumPy bfloat16)
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file

    def file(name):
        return f"{model}/{name}" if Path(model).is_dir() else hf_hub_download(model, name)

    settings = json.loads(Path(file("config.json")).read_text())
    config = Config(**{name: settings[name] for name in Config.__dataclass_fields__})
    return config, {name: array.astype(np.float32) for name, array in load_file(file("model.safetensors")).items()}
