"""A tiny diffusers folder with seeded weights, made without a framework."""

import json

import numpy as np
from safetensors.numpy import save_file
from tokenizers.pre_tokenizers import ByteLevel

from npucore.domains.diffusion.configs import read_configs
from npucore.domains.diffusion.settings import Diffusion
from npucore.domains.diffusion.text_encoder import text_encoder
from npucore.domains.diffusion.transformer import time_embedding, transformer
from npucore.domains.diffusion.vae_decoder import vae_decoder

LETTERS = sorted(ByteLevel.alphabet())
WORDS = [*LETTERS, *(f"{letter}</w>" for letter in LETTERS), "<|startoftext|>", "<|endoftext|>"]
CLIP = {"vocab_size": len(WORDS), "hidden_size": 16, "intermediate_size": 32, "projection_dim": 16}
CLIP |= {"num_hidden_layers": 2, "num_attention_heads": 2, "eos_token_id": 2}
FILES = {
    "model_index.json": {"_class_name": "StableDiffusion3Pipeline"},
    "scheduler/scheduler_config.json": {"_class_name": "FlowMatchEulerDiscreteScheduler"},
    "text_encoder/config.json": CLIP,
    "text_encoder_2/config.json": CLIP,
    "tokenizer/vocab.json": {word: at for at, word in enumerate(WORDS)},
    "tokenizer_2/vocab.json": {word: at for at, word in enumerate(WORDS)},
    "transformer/config.json": {
        "sample_size": 8,
        "num_layers": 1,
        "attention_head_dim": 8,
        "num_attention_heads": 2,
        "joint_attention_dim": 32,
        "pooled_projection_dim": 32,
        "pos_embed_max_size": 6,
    },
    "vae/config.json": {
        "block_out_channels": [8, 8],
        "latent_channels": 16,
        "norm_num_groups": 2,
        "scaling_factor": 1.5,
    },
}


class Seeded(dict):
    def expect(self, name, *shape):
        noise = np.random.default_rng(len(self)).standard_normal(shape, np.float32)
        is_gain = len(shape) == 1 and name.endswith("weight")
        self.setdefault(name, np.float32(is_gain + 0.5 * noise / np.sqrt(np.prod(shape[1:]) + 16)))

    def read(self, name):
        return self[name]


def write_pipeline(folder):
    for name, content in FILES.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(json.dumps(content))
    for name in ("tokenizer", "tokenizer_2"):
        (folder / name / "merges.txt").write_text("")
    configs = read_configs(folder, Diffusion())
    for name, config in configs.text_encoders.items():
        text_encoder(config, weights := Seeded())
        save_file(weights, folder / name / "model.safetensors")
    transformer(configs, weights := Seeded())
    time_embedding(weights, "time_text_embed.", 16, 32)
    save_file(weights, folder / "transformer/diffusion_pytorch_model.safetensors")
    vae_decoder(configs.vae, configs.latent_side, weights := Seeded())
    save_file(weights, folder / "vae/diffusion_pytorch_model.safetensors")
    return folder
