"""A diffusers folder as a config. `plugins/test_stable_diffusion.py` holds it to diffusers."""

import json
import pickle
import zipfile

import numpy as np
import pytest
from PIL import Image

import npucore
from npucore.importers.torch_files import TorchWeights
from support.diffusion import write_pipeline

PROMPTS = ["a fox", "the sea at night", "two red cups", "fog"]


@pytest.fixture
def config(tmp_path):
    return {
        "model": write_pipeline(tmp_path / "sd"),
        "diffusion": {"steps": 2, "t5_tokens": 3},
        "calibration": PROMPTS,
        "backends": ["ort"],
        "quantization": {"precision": "w8a16"},
        "timing": {"warmup": 0, "runs": 1},
    }


@pytest.mark.slow
def test_the_verdict_is_about_the_image_that_generate_makes(config, tmp_path):
    in_float = config | {"quantization": {"precision": "fp32"}}
    npucore.build(in_float, tmp_path / "float")
    report = npucore.compare(config | {"gates": {"min_psnr_db": 99}}, tmp_path / "out")
    assert (report.exit_code, report.images.fitness.verdict) == (1, "unfit")
    assert not any(row.is_unfit for row in report.results)
    assert "The images" in (tmp_path / "out/report.html").read_text(encoding="utf-8")
    made = [
        npucore.generate(tmp_path / name, "fog", output=tmp_path / f"{name}.png", seed=45)
        for name in ("float", "out")
    ]
    wanted, got = (np.float64(Image.open(one.image)) for one in made)
    psnr = 10 * np.log10(255**2 / np.mean((wanted - got) ** 2))
    assert report.images.metrics["psnr_db"] == pytest.approx(psnr, abs=0.1)
    assert "not fit to ship" in made[1].warnings[-1]

    with pytest.raises(npucore.UnfitError, match="min_psnr_db"):
        npucore.export(tmp_path / "out", tmp_path / "app")
    npucore.export(tmp_path / "float", tmp_path / "app")
    assert len(list((tmp_path / "app").glob("*/model/runtime.json"))) == 5
    assert [row.error for row in npucore.diagnose(config, tmp_path / "why").results] == [None] * 5

    for arguments, message in (
        ({"output": tmp_path / "out.png"}, "a new .png file"),
        ({}, "--output FILE.png"),
        ({"output": tmp_path / "a.png", "top_k": 3}, "leave out top_k"),
        ({"output": tmp_path / "a.png", "steps": 0}, "steps"),
    ):
        with pytest.raises(npucore.InputError, match=message):
            npucore.generate(tmp_path / "out", "fog", **arguments)
    (tmp_path / "float/transformer").rename(tmp_path / "spare")
    (tmp_path / "out/transformer").rename(tmp_path / "float/transformer")
    with pytest.raises(npucore.InputError, match="not the bundle that"):
        npucore.generate(tmp_path / "float", "fog", output=tmp_path / "mixed.png")


@pytest.mark.slow
def test_auto_raises_models_until_the_images_pass(config, tmp_path):
    del config["quantization"]
    config["gates"] = {"min_sqnr_db": 5}
    loose = npucore.build(config, tmp_path / "loose")
    assert {row.precision for row in loose.results[:4]} == {"w8a8"}
    config["gates"]["min_psnr_db"] = loose.images.metrics["psnr_db"] + 5
    strict = npucore.compare(config, tmp_path / "strict")
    assert (strict.exit_code, len(strict.results)) == (0, 5)
    assert "w8a16" in {row.precision for row in strict.results}
    assert any("for the images' sake" in note for note in strict.notes)


@pytest.mark.parametrize(
    ("keys", "edit", "message"),
    [
        ({"shapes": {"x": [1]}}, None, "shapes: a diffusion pipeline does not take"),
        ({"backends": ["ort", "ascend"]}, None, "built for one target"),
        ({"diffusion": {"size": 18}}, None, "multiples of 4, up to 24"),
        ({"calibration": [" "]}, None, "a prompt on each line"),
        ({}, ("model_index.json", "_class_name", "FluxPipeline"), "_class_name"),
        ({}, ("scheduler/scheduler_config.json", "use_karras_sigmas", True), "use_karras_sigmas"),
        ({}, ("text_encoder/config.json", "num_hidden_layers", 1), "no use for the weights"),
        ({}, ("text_encoder/config.json", "hidden_size", 32), "calls for"),
    ],
)
def test_what_would_give_another_image_is_refused_by_name(config, keys, edit, message, tmp_path):
    if edit:
        file, key, value = config["model"] / edit[0], *edit[1:]
        file.write_text(json.dumps(json.loads(file.read_bytes()) | {key: value}))
    with pytest.raises(npucore.InputError, match=message):
        npucore.build(config | keys, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_torch_file_cannot_run_code(tmp_path):
    class Remover:
        def __reduce__(self):
            return type(tmp_path).unlink, (tmp_path / "kept",)

    (tmp_path / "kept").touch()
    with zipfile.ZipFile(tmp_path / "a.pt", "w") as archive:
        archive.writestr("a/data.pkl", pickle.dumps(Remover()))
    with pytest.raises(npucore.InputError, match="not a state dict"):
        TorchWeights(tmp_path / "a.pt")
    assert (tmp_path / "kept").exists()
