"""Read a diffusers folder's configs. A value that would need other arithmetic is refused."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import Field, PositiveInt

from npucore.contracts.errors import InputError
from npucore.domains.diffusion.settings import TEXT_ENCODERS, Diffusion
from npucore.importers.foreign_json import Foreign, read_json

INDEX, CONFIG = "model_index.json", "config.json"
_SCHEDULER = "scheduler/scheduler_config.json"
_MOST_TOKENS = 1 << 16


class _Index(Foreign):
    kind: Literal["StableDiffusion3Pipeline"] = Field(alias="_class_name")


class ClipConfig(Foreign):
    """A CLIP text encoder."""

    vocab_size: PositiveInt = 49408
    hidden_size: PositiveInt = 512
    intermediate_size: PositiveInt = 2048
    projection_dim: PositiveInt = 512
    num_hidden_layers: PositiveInt = 12
    num_attention_heads: PositiveInt = 8
    max_position_embeddings: PositiveInt = 77
    hidden_act: Literal["quick_gelu", "gelu"] = "quick_gelu"
    layer_norm_eps: float = 1e-5
    eos_token_id: int = 49407


class TransformerConfig(Foreign):
    """The diffusion transformer."""

    sample_size: PositiveInt = 128
    patch_size: Literal[2] = 2
    in_channels: PositiveInt = 16
    num_layers: PositiveInt = 18
    attention_head_dim: PositiveInt = 64
    num_attention_heads: PositiveInt = 18
    joint_attention_dim: PositiveInt = 4096
    pooled_projection_dim: PositiveInt = 2048
    pos_embed_max_size: PositiveInt = 96
    dual_attention_layers: tuple[int, ...] = ()
    qk_norm: Literal["rms_norm"] | None = None


class VaeConfig(Foreign):
    """The autoencoder, of which only the decoder is used."""

    block_out_channels: tuple[PositiveInt, ...] = Field((64,), min_length=1)
    up_block_types: tuple[Literal["UpDecoderBlock2D"], ...] = ()
    layers_per_block: PositiveInt = 1
    latent_channels: PositiveInt = 4
    out_channels: Literal[3] = 3
    norm_num_groups: PositiveInt = 32
    act_fn: Literal["silu"] = "silu"
    mid_block_add_attention: bool = True
    use_post_quant_conv: bool = True
    scaling_factor: float = 0.18215
    shift_factor: float = 0.0

    @property
    def magnification(self) -> int:
        """Return the pixels along the side of one latent."""
        return 1 << (len(self.block_out_channels) - 1)


class SchedulerConfig(Foreign):
    """Flow matching by Euler's steps."""

    kind: Literal["FlowMatchEulerDiscreteScheduler"] = Field(alias="_class_name")
    num_train_timesteps: PositiveInt = 1000
    shift: float = 1.0
    shift_terminal: None = None
    invert_sigmas: Literal[False] = False
    stochastic_sampling: Literal[False] = False
    use_beta_sigmas: Literal[False] = False
    use_dynamic_shifting: Literal[False] = False
    use_exponential_sigmas: Literal[False] = False
    use_karras_sigmas: Literal[False] = False


@dataclass(frozen=True)
class Configs:
    """All that decides the graphs of one pipeline."""

    text_encoders: dict[str, ClipConfig]
    transformer: TransformerConfig
    vae: VaeConfig
    scheduler: SchedulerConfig
    latent_side: int
    context_rows: int


def is_diffusers_folder(path: Path) -> bool:
    """Return True if `path` is the folder of a diffusers pipeline, of whichever kind."""
    return (path / INDEX).is_file()


def read_configs(folder: Path, settings: Diffusion) -> Configs:
    """Return the folder's configs at the sizes that `settings` ask for."""
    read_json(folder / INDEX, _Index)
    encoders = {name: read_json(folder / name / CONFIG, ClipConfig) for name in TEXT_ENCODERS}
    transformer = read_json(folder / "transformer" / CONFIG, TransformerConfig)
    vae = read_json(folder / "vae" / CONFIG, VaeConfig)
    step = vae.magnification * transformer.patch_size
    size = settings.size or transformer.sample_size * vae.magnification
    if size % step or size > step * transformer.pos_embed_max_size:
        raise InputError(
            f"diffusion.size: this model makes sides that are multiples of {step}, up to "
            f"{step * transformer.pos_embed_max_size}. Choose one of those."
        )
    if settings.t5_tokens > _MOST_TOKENS:
        raise InputError(f"diffusion.t5_tokens: give at most {_MOST_TOKENS}.")
    rows = encoders[TEXT_ENCODERS[0]].max_position_embeddings + settings.t5_tokens
    scheduler = read_json(folder / _SCHEDULER, SchedulerConfig)
    return Configs(encoders, transformer, vae, scheduler, size // vae.magnification, rows)
