"""Convert the models of a diffusers folder to ONNX, with no framework."""

from pathlib import Path

from npucore.domains.diffusion.configs import Configs
from npucore.domains.diffusion.host import Host
from npucore.domains.diffusion.settings import DECODER, TEXT_ENCODERS, TIME_EMBEDDING, TRANSFORMER
from npucore.domains.diffusion.tokenizer import clip_tokenizer
from npucore.host.cache import Cache
from npucore.importers.checkpoint import Checkpoint, weight_files

SUB_FOLDERS = {TIME_EMBEDDING: TRANSFORMER, DECODER: "vae"}
TOKENIZER_FOLDERS = dict(zip(TEXT_ENCODERS, ("tokenizer", "tokenizer_2"), strict=True))
_TIME_PREFIX = "time_text_embed."
# The prefixes of a checkpoint's tensors that its model does not use.
_UNUSED = {
    TRANSFORMER: (_TIME_PREFIX,),
    TIME_EMBEDDING: ("",),
    DECODER: ("encoder.", "quant_conv."),
    **dict.fromkeys(TEXT_ENCODERS, ("text_model.embeddings.position_ids",)),
}


def convert_model(folder: Path, name: str, configs: Configs, cache: Cache) -> Path:
    """Return one model's file in the store, and convert it first unless the cache has it."""
    stem = "model" if name in TEXT_ENCODERS else "diffusion_pytorch_model"
    files = weight_files(folder / SUB_FOLDERS.get(name, name), stem)
    return cache.step("diffusion", _converted, files, name, configs).value


def _converted(out: Path, files: list[Path], name: str, configs: Configs) -> Path:
    from npucore.domains.diffusion.text_encoder import text_encoder  # ONNX is slow to import.
    from npucore.domains.diffusion.transformer import time_embedding, transformer
    from npucore.domains.diffusion.vae_decoder import vae_decoder
    from npucore.graph.storing import store_onnx

    weights, sizes = Checkpoint(files), configs.transformer
    if name == TIME_EMBEDDING:
        width = sizes.num_attention_heads * sizes.attention_head_dim
        model = time_embedding(weights, _TIME_PREFIX, width, sizes.pooled_projection_dim)
    elif name == TRANSFORMER:
        model = transformer(configs, weights)
    elif name == DECODER:
        model = vae_decoder(configs.vae, configs.latent_side, weights)
    else:
        model = text_encoder(configs.text_encoders[name], weights)
    weights.require_all_expected(lambda tensor: tensor.startswith(_UNUSED[name]))
    return store_onnx(model)


def host_of(folder: Path, configs: Configs) -> Host:
    """Return what the host needs to run the folder's models."""
    return Host(
        tokenizers={name: clip_tokenizer(folder / own) for name, own in TOKENIZER_FOLDERS.items()},
        shift=configs.scheduler.shift,
        training_steps=configs.scheduler.num_train_timesteps,
        latent_scale=configs.vae.scaling_factor,
        latent_offset=configs.vae.shift_factor,
    )
