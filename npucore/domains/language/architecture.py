"""Read a model's `config.json`, and refuse what the decoder would compute wrongly."""

from pathlib import Path
from typing import Any

import numpy as np
from pydantic import AliasChoices, Field, PositiveFloat, PositiveInt

from npucore.contracts.errors import InputError, listed
from npucore.importers.foreign_json import Foreign, read_json

CONFIG = "config.json"
_CLASSES = {"llama": "LlamaForCausalLM", "qwen2": "Qwen2ForCausalLM", "qwen3": "Qwen3ForCausalLM"}
_ROTARY_KINDS = ("default", "linear", "llama3")
_LAYER_TYPES = ("full_attention", "sliding_attention")
_MODEL_LOADERS = ("AutoConfig", "AutoModel", "AutoModelForCausalLM")
_QWEN_FULL_LAYERS = 28  # What `transformers` assumes without max_window_layers.
_OTHER_MODELS = "Export any other model to ONNX, and give it state and variants in the config."


class _Family(Foreign):
    model_type: str = "unnamed"
    architectures: tuple[str, ...] = ()
    auto_map: dict[str, Any] = Field(default_factory=dict)


class _Rotary(Foreign):
    kind: str = Field("default", validation_alias=AliasChoices("rope_type", "type"))
    rope_theta: PositiveFloat | None = None
    partial_rotary_factor: float = 1
    factor: PositiveFloat = 1
    low_freq_factor: PositiveFloat = 1
    high_freq_factor: PositiveFloat = 4
    original_max_position_embeddings: PositiveInt = 8192


class Architecture(Foreign):
    """Holds the sizes of a decoder, under the names that `config.json` gives them."""

    model_type: str
    vocab_size: PositiveInt
    hidden_size: PositiveInt
    intermediate_size: PositiveInt
    num_hidden_layers: PositiveInt
    num_attention_heads: PositiveInt
    num_key_value_heads: PositiveInt | None = None
    head_dim: PositiveInt | None = None
    max_position_embeddings: PositiveInt | None = None
    hidden_act: str = "silu"
    rms_norm_eps: PositiveFloat = 1e-6
    attention_bias: bool = False
    mlp_bias: bool = False
    tie_word_embeddings: bool = False
    rope_theta: PositiveFloat = 10000
    rope_scaling: _Rotary | None = None
    rope_parameters: _Rotary = _Rotary()
    partial_rotary_factor: float = 1
    use_sliding_window: bool = False
    sliding_window: PositiveInt | None = 4096
    max_window_layers: int | None = None
    layer_types: tuple[str, ...] | None = None
    attention_chunk_size: PositiveInt | None = None
    is_causal: bool = True
    per_layer_config: Any = None
    quantization_config: Any = None

    @property
    def key_heads(self) -> int:
        """Return the number of key and value heads, each of which serves a group of queries."""
        return self.num_key_value_heads or self.num_attention_heads

    @property
    def head_size(self) -> int:
        """Return the width of one attention head."""
        default = 128 if self.normalises_heads else self.hidden_size // self.num_attention_heads
        return self.head_dim or default

    @property
    def normalises_heads(self) -> bool:
        """Return True if each query and key is normalised before it is turned."""
        return self.model_type == "qwen3"

    @property
    def window(self) -> int | None:
        """Return the most tokens that every layer attends to, or None if there is no limit."""
        first_sliding = self.max_window_layers
        if first_sliding is None:
            first_sliding = 0 if self.model_type == "llama" else _QWEN_FULL_LAYERS
        slides = first_sliding < self.num_hidden_layers
        if self.layer_types is not None:
            slides = "sliding_attention" in self.layer_types
        sliding = self.sliding_window if self.use_sliding_window and slides else None
        return min(filter(None, (sliding, self.attention_chunk_size)), default=None)

    def has_bias(self, projection: str) -> bool:
        """Return True if a layer's projection, such as "self_attn.q_proj", adds a bias."""
        if self.model_type == "qwen2":
            return projection in {"self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"}
        if projection.startswith("self_attn."):
            return self.attention_bias
        return self.mlp_bias and self.model_type == "llama"

    @property
    def rotary(self) -> _Rotary:
        """Return the rotary settings. Version 5 of `transformers` moved them to another key."""
        return self.rope_scaling or self.rope_parameters

    def frequencies(self) -> tuple[float, ...]:
        """Return the angle by which each pair of a head's channels turns from token to token."""
        rotary = self.rotary
        exponents = np.arange(0, self.head_size, 2) / self.head_size
        plain = (rotary.rope_theta or self.rope_theta) ** -exponents
        kept = np.full_like(plain, rotary.kind == "default")
        if rotary.kind == "llama3":  # Only the slow pairs are slowed further.
            turns = rotary.original_max_position_embeddings * plain / (2 * np.pi)
            kept = np.interp(turns, [rotary.low_freq_factor, rotary.high_freq_factor], [0, 1])
        return tuple((plain * (kept + (1 - kept) / rotary.factor)).tolist())


def read_architecture(folder: Path, context: int) -> Architecture:
    """Return the architecture of the model in `folder`, or raise InputError if it is not ours."""
    path = folder / CONFIG
    family = read_json(path, _Family)
    wanted_class = _CLASSES.get(family.model_type)
    if wanted_class is None or set(family.architectures) - {wanted_class}:
        found = listed(family.architectures) if family.architectures else "a model"
        raise InputError(
            f'{path}: the architecture is not supported: {found} of type "{family.model_type}". '
            f"npucore reads {listed(_CLASSES.values())}. {_OTHER_MODELS}"
        )
    if own_code := [family.auto_map[name] for name in _MODEL_LOADERS if name in family.auto_map]:
        raise InputError(
            f"{path}: auto_map: the model has code of its own, {own_code[-1]}, which may compute "
            f"anything. If it is a plain {wanted_class}, remove that key. {_OTHER_MODELS}"
        )
    architecture = read_json(path, Architecture)
    problem = _problem(architecture, context)
    if problem:
        raise InputError(f"{path}: {problem}")
    return architecture


def _problem(model: Architecture, context: int) -> str | None:
    if model.quantization_config is not None:
        return "quantization_config: the weights are quantized already. Give the float model."
    if not model.is_causal:
        return f"is_causal: a token may attend only to earlier ones. {_OTHER_MODELS}"
    if model.per_layer_config:
        return f"per_layer_config: all layers must be alike. {_OTHER_MODELS}"
    if unknown := sorted(set(model.layer_types or ()) - set(_LAYER_TYPES)):
        return f"layer_types: {listed(unknown)} is not supported. {_OTHER_MODELS}"
    if model.hidden_act not in {"silu", "swish"}:
        return f'hidden_act: only silu is supported, and not "{model.hidden_act}". {_OTHER_MODELS}'
    if model.rotary.kind not in _ROTARY_KINDS:
        return (
            f'the rotary scaling "{model.rotary.kind}" is not supported, only '
            f"{listed(_ROTARY_KINDS)}. {_OTHER_MODELS}"
        )
    if {model.partial_rotary_factor, model.rotary.partial_rotary_factor} != {1}:
        return f"partial_rotary_factor: only 1 is supported. {_OTHER_MODELS}"
    if model.num_attention_heads % model.key_heads or model.head_size % 2:
        return "the heads do not divide into groups and pairs. Restore the model's own file."
    if context > (model.window or context):
        return (
            "a sliding window that is shorter than the context is not supported. "
            f"Set language.context to {model.window} or less."
        )
    if context > (model.max_position_embeddings or context):
        return (
            f"the model was trained on {model.max_position_embeddings} positions, fewer than the "
            f"context of {context}. Lower language.context."
        )
    return None
