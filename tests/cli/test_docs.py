"""The docs' examples, and the schema that is published with them."""

import json
import re
import runpy
import shlex
import shutil
import subprocess
from pathlib import Path

import jsonschema
import numpy as np
import onnx
import pytest
import typer
import yaml
from PIL import Image

import npucore
from npucore.cli import app
from npucore.config.loading import load_config
from npucore.config.rows.resolve import resolve_rows
from npucore.config.rows.row import ResolvedRow
from npucore.domains.vision.pipeline import OPERATORS, Pipeline
from support.models import parse
from support.pictures import noise

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")), *ROOT.glob("examples/*/README.md")]
APPLICATIONS = ROOT / "docs/guides/applications.md"
SCHEMA = json.loads((ROOT / "docs/config.schema.json").read_text())


def blocks(language, pages=PAGES):
    return [
        text for p in pages for text in re.findall(f"```{language}\n(.*?)```", p.read_text(), re.S)
    ]


def test_the_published_schema_is_current_and_catches_slips():
    assert npucore.schema() == SCHEMA, "run: npucore schema > docs/config.schema.json"
    for slip in ({"modle": "a"}, {"backends": [{"backend": "qnn", "options": {"vtcm": 1}}]}):
        with pytest.raises(jsonschema.ValidationError):
            jsonschema.validate({"model": "a", "backends": "ort"} | slip, SCHEMA)


@pytest.mark.parametrize(
    "text",
    blocks("yaml", PAGES) + [f.read_text() for f in sorted(ROOT.glob("examples/*.yaml"))],
)
def test_each_config_is_valid_for_the_schema_and_the_product(text):
    shown = yaml.safe_load(text)  # Some examples are only rows, or only a Qualcomm row's options.
    shown = [{"backend": "qnn"} | shown] if "options" in shown else shown
    shown = {"backends": shown} if isinstance(shown, list) else shown
    config = shown if "models" in shown else {"model": "model.onnx", "backends": ["ort"]} | shown
    jsonschema.validate(config, SCHEMA)
    for loaded in load_config(config).models.values():
        assert all(isinstance(row, ResolvedRow) for row in resolve_rows(loaded, {}))
    Pipeline.parse(config, OPERATORS, ROOT / "examples").sizes()


def test_each_command_line_parses():
    lines = [
        line for text in blocks("sh") for line in text.splitlines() if line.startswith("npucore ")
    ]
    assert len(lines) >= 5
    for line in lines:
        command, words = typer.main.get_command(app), shlex.split(line, comments=True)[1:]
        while hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        command.make_context("npucore", words)


@pytest.mark.slow
def test_the_python_examples_run(workspace, monkeypatch):
    text = "(float[1,3,8,8] input) => (float[1,192] logits) { logits = Flatten (input) }"
    config = workspace.use(parse(text)).config(preprocess={"normalize": {"std": 255}})
    monkeypatch.chdir(workspace.path)
    shutil.copy(config, "npucore.yaml")
    Path("val").mkdir()
    for name in ("val/a.png", "street.jpg"):
        Image.fromarray(noise(8, 8)).save(name)
    names = {"array": np.zeros((1, 3, 8, 8), np.float32), "frames": [noise(8, 8)]}
    for example in blocks("python", [ROOT / "docs/reference/commands.md", APPLICATIONS])[:2]:
        exec(example, names)
    assert names["logits"].shape == (1, *names["results"]["logits"].shape)


def test_the_example_of_several_models_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, (first, last) in {
        "encoder": ("input", "code"),
        "decoder": ("code", "output"),
    }.items():
        text = f"(float[1,8] {first}) => (float[1,8] {last}) {{ {last} = Tanh ({first}) }}"
        onnx.save(parse(text), f"{name}.onnx")
    Path("models.yaml").write_text(*blocks("yaml", [APPLICATIONS]))
    cases = list(np.random.default_rng(0).random((24, 1, 8), np.float32))
    names = {"cases": cases[2:], "held_out": cases[:2]}
    exec(blocks("python", [APPLICATIONS])[1], names)
    assert [row.name for row in names["report"].results] == ["encoder"]
    assert np.allclose(names["result"], np.tanh(np.tanh(cases[0])), atol=0.05)


@pytest.mark.slow
def test_the_generated_reference_is_current():
    for path, text in runpy.run_path(str(ROOT / "scripts/api_reference.py"))["pages"]().items():
        assert (ROOT / path).read_text() == text, "run: python scripts/api_reference.py"


@pytest.mark.slow
@pytest.mark.usefixtures("qualcomm")
def test_the_tutorial_works_as_written(workspace, monkeypatch):
    tutorial = [ROOT / "docs/tutorial.md"]
    setup, *lines = "".join(blocks("sh", tutorial)).splitlines()
    (workspace.path / "npucore").symlink_to(ROOT / "npucore")
    subprocess.run(setup, shell=True, cwd=workspace.path, check=True)
    workspace.path /= "digits"
    monkeypatch.chdir(workspace.path)
    Path("digits.yaml").write_text(*blocks("yaml", tutorial))
    for line in lines:
        done = workspace.cli(*shlex.split(line, comments=True)[1:])
        assert done.returncode == (1 if "exits with 1" in line else 0), done.stdout + done.stderr
    names = {}
    exec(*blocks("python", tutorial), names)
    assert names["digit"] == np.load("labels.npy")[0]
