"""A tiny Stable Diffusion 3.5 from the example, against diffusers' own pipeline."""

import json
import runpy
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import npucore

pytestmark = pytest.mark.frameworks
EXAMPLE = Path(__file__).parents[2] / "examples/stable_diffusion_3"
PROMPT = "A  café!"
IN_FLOAT = {"backends": ["ort"], "quantization": {"precision": "fp32"}}


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    """Every bias and gain is moved, since zeros and ones would hide a swap."""
    import torch

    folder = tmp_path_factory.mktemp("sd3")
    pipe = runpy.run_path(str(EXAMPLE / "make_tiny.py"))["tiny_pipeline"]()
    for model in (pipe.text_encoder, pipe.text_encoder_2, pipe.transformer, pipe.vae):
        for parameter in (one for one in model.parameters() if one.ndim == 1):
            parameter.data += 0.1 * torch.randn_like(parameter)
    pipe.save_pretrained(folder / "tiny")
    return folder / "tiny"


def by_diffusers(folder, side=8, negative_prompt="", steps=8, guidance=3.5, seed=42):
    import diffusers
    import torch

    pipe = diffusers.StableDiffusion3Pipeline.from_pretrained(
        folder, text_encoder_3=None, tokenizer_3=None
    )
    noise = np.random.default_rng(seed).standard_normal((1, side, side, 16), np.float32)
    (image,) = pipe(
        PROMPT,
        height=2 * side,
        width=2 * side,
        negative_prompt=negative_prompt,
        num_inference_steps=steps,
        guidance_scale=guidance,
        latents=torch.from_numpy(noise).permute(0, 3, 1, 2),
        max_sequence_length=83,
    ).images
    return np.float64(image)


def psnr(expected, file):
    return 10 * np.log10(
        255**2 / max(np.mean((expected - np.float64(Image.open(file))) ** 2), 1e-9)
    )


def test_in_float_the_image_is_diffusers_own(tiny, tmp_path):
    assert npucore.build({"model": tiny, **IN_FLOAT}, tmp_path / "out").exit_code == 0
    for name, choices in {
        "a.png": {"negative_prompt": "fog", "steps": 5, "guidance": 7, "seed": 1},
        "b.png": {"steps": 1, "guidance": 0.5, "seed": 2},
    }.items():
        npucore.generate(tmp_path / "out", PROMPT, output=tmp_path / name, **choices)
        assert psnr(by_diffusers(tiny, **choices), tmp_path / name) > 60
    without_fog = by_diffusers(tiny, steps=5, guidance=7, seed=1)
    assert psnr(without_fog, tmp_path / "a.png") < 45, "the text must matter"


def test_so_it_is_for_sd3_as_published_at_another_size(tiny, tmp_path):
    """That has plain attention, weights in halves, and tokenizers in their older form."""
    import diffusers
    import torch

    folder = shutil.copytree(tiny, tmp_path / "sd3")
    config = diffusers.SD3Transformer2DModel.load_config(tiny / "transformer")
    torch.manual_seed(1)
    plain = config | {"qk_norm": None, "dual_attention_layers": ()}
    diffusers.SD3Transformer2DModel.from_config(plain).half().save_pretrained(
        folder / "transformer"
    )
    for name, padding in (("tokenizer", "<|endoftext|>"), ("tokenizer_2", "!")):
        vocabulary = json.loads((folder / name / "tokenizer.json").read_bytes())["model"]["vocab"]
        (folder / name / "tokenizer.json").unlink()
        (folder / name / "vocab.json").write_text(json.dumps(vocabulary))
        (folder / name / "merges.txt").write_text("#version: 0.2\n")
        settings = json.loads((folder / name / "tokenizer_config.json").read_bytes())
        (folder / name / "tokenizer_config.json").write_text(
            json.dumps(settings | {"pad_token": padding})
        )
    npucore.build({"model": folder, "diffusion": {"size": 20}, **IN_FLOAT}, tmp_path / "out")
    npucore.generate(tmp_path / "out", PROMPT, output=tmp_path / "a.png", steps=3)
    assert psnr(by_diffusers(folder, side=10, steps=3), tmp_path / "a.png") > 60


@pytest.mark.usefixtures("qualcomm")
def test_the_binaries_also_run_in_qualcomms_layout(tiny, tmp_path):
    import torch
    from safetensors.torch import load_file

    for name in ("qnn.yaml", "prompts.txt"):
        shutil.copy(EXAMPLE / name, tmp_path)
    shutil.copytree(tiny, tmp_path / "tiny")
    result = npucore.build(tmp_path / "qnn.yaml", tmp_path / "out")
    assert (result.exit_code, result.images.fitness.verdict) == (0, "fit")
    assert result.images.metrics["psnr_db"] > 33
    theirs = tmp_path / "published"
    (theirs / "serialized_binaries").mkdir(parents=True)
    for row in result.results[:4]:
        assert (row.verified_on, row.placement.cpu_nodes) == ("vendor_simulator", 0)
        (binary,) = (tmp_path / "out" / row.name).glob("*.bin")
        shutil.copy(binary, theirs / f"serialized_binaries/{row.name}.serialized.bin")
    for name in ("tokenizer", "tokenizer_2"):
        shutil.copytree(tiny / name, theirs / name)
    weights = load_file(tiny / "transformer/diffusion_pytorch_model.safetensors")
    own = {
        name.removeprefix("time_text_embed."): w for name, w in weights.items() if "time_" in name
    }
    torch.save({"state_dict": own}, theirs / "time_text_embed.pt")
    made = npucore.generate(theirs, PROMPT, output=tmp_path / "theirs.png", steps=3)
    assert made.executed_on == "vendor_simulator"
    assert 33 < psnr(by_diffusers(tiny, steps=3), made.image) < 60
    npucore.generate(tmp_path / "out", PROMPT, output=tmp_path / "ours.png", steps=3)
    assert psnr(np.float64(Image.open(made.image)), tmp_path / "ours.png") > 60
