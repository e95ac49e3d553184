"""`init` and `compare` take a model and its data, and say what they read and what they guessed."""

import json

import numpy as np
import onnx
import pytest
import yaml
from PIL import Image

import npucore
from support.models import parse
from support.pictures import noise

CLASSIFIER = """(float[N,3,H,W] x) => (float[N,4] logits) {
    a = Conv (x, w) b = GlobalAveragePool (a) logits = Flatten (b) }"""
TIMM = {"input_size": [3, 16, 16], "crop_pct": 0.8, "mean": [0.5] * 3, "std": [0.2] * 3}
SAID = {
    "timm": (
        "config.json",
        {"pretrained_cfg": TIMM | {"interpolation": "bicubic"}},
        [
            {"resize": {"short_side": 20, "interpolation": "bicubic"}},
            {"center_crop": {"size": [16, 16], "rounding": "even"}},
            {"normalize": {"mean": [127.5] * 3, "std": [51] * 3}},
        ],
    ),
    "vit": (
        "preprocessor_config.json",
        {"size": {"height": 16, "width": 16}, "image_mean": [0.5] * 3, "image_std": [0.5] * 3},
        [
            {"resize": {"size": [16, 16], "interpolation": "bilinear"}},
            {"normalize": {"mean": [127.5] * 3, "std": [127.5] * 3}},
        ],
    ),
    "clip": (
        "preprocessor_config.json",
        {"size": {"shortest_edge": 18}, "do_center_crop": True, "crop_size": 16, "resample": 3},
        [
            {"resize": {"short_side": 18, "interpolation": "bicubic"}},
            {"center_crop": [16, 16]},
            {"normalize": {"std": 255}},
        ],
    ),
}


@pytest.fixture
def folder(workspace):
    (workspace.path / "repo/onnx").mkdir(parents=True)
    onnx.save(parse(CLASSIFIER, w=(4, 3, 3, 3)), workspace.path / "repo/onnx/model.onnx")
    (workspace.path / "photos").mkdir()
    for seed in range(10):
        Image.fromarray(noise(24, 32, seed)).save(workspace.path / f"photos/{seed}.png")
    return workspace.path


@pytest.mark.parametrize("kind", SAID)
def test_a_folders_preprocessing_is_read(kind, folder):
    file, content, steps = SAID[kind]
    (folder / "repo" / file).write_text(json.dumps(content))
    result = npucore.init(folder / "repo", folder / "n.yaml", calibration=folder / "photos")
    config = yaml.safe_load(result.config.read_bytes())
    assert (config["preprocess"], config["shapes"]) == (steps, {"x": [1, 3, 16, 16]})
    assert (config["model"], config["calibration"]) == ("repo/onnx/model.onnx", "photos")
    assert result.guesses == ()


def test_arrays_give_the_open_sizes_and_need_no_steps(folder):
    np.save(folder / "ready.npy", np.zeros((5, 1, 3, 12, 20), np.float32))
    result = npucore.init(folder / "repo", folder / "n.yaml", calibration=folder / "ready.npy")
    config = yaml.safe_load(result.config.read_bytes())
    assert (config["shapes"], "preprocess" in config) == ({"x": [1, 3, 12, 20]}, False)


@pytest.mark.slow
def test_compare_needs_no_config_names_its_guesses_and_replaces_no_edit(folder, workspace):
    command = "compare", "repo/onnx/model.onnx", "--calibration", "photos", "--backend", "ort"
    assert workspace.cli(*command).returncode == 0
    notes = json.loads((folder / "out/report.json").read_bytes())["notes"]
    assert any("guessed there: shapes, resize" in note and "normalize" in note for note in notes)
    config = folder / "out/npucore.yaml"
    config.write_text(edited := config.read_text("utf-8") + "verify: false\n", "utf-8")
    assert workspace.cli("build", config, "--out", "built").returncode == 0
    assert workspace.cli(*command).returncode == 0
    assert (config.read_text("utf-8"), (folder / "out/npucore-2.yaml").exists()) == (edited, True)


def test_a_name_on_the_hub_is_downloaded(folder, monkeypatch):
    asked = []

    def download(name, allow_patterns):
        asked.extend([name, *allow_patterns])
        return folder / "repo"

    files = ["onnx/model.onnx", "onnx/model_int8.onnx", "model.safetensors"]
    monkeypatch.setattr("huggingface_hub.list_repo_files", lambda name: files)
    monkeypatch.setattr("huggingface_hub.snapshot_download", download)
    config = npucore.init("owner/net_v1.5", folder / "n.yaml").config
    assert yaml.safe_load(config.read_bytes())["model"] == "repo/onnx/model.onnx"
    assert asked[:2] == ["owner/net_v1.5", "onnx/model.onnx"]
    assert not any("safetensors" in pattern for pattern in asked)


def test_data_that_is_missing_is_named_at_once(folder):
    with pytest.raises(npucore.InputError, match="fotos: no such file or folder"):
        npucore.compare(folder / "repo", folder / "out", calibration=folder / "fotos")
    assert not (folder / "out").exists()
