"""A language model in the places that were made for other models: `models`, and `tuned.yaml`."""

from pathlib import Path

import onnx
import pytest
import yaml

import npucore
from support.language import prose, write_llama
from support.models import parse

STORED = Path(__file__).parents[1] / "release/c5bf904/language"


@pytest.mark.slow
def test_a_language_model_generates_in_a_comparison_as_in_an_application(tmp_path):
    llama = write_llama(tmp_path / "llama", max_position_embeddings=256)
    config = {"models": {"writer": {"model": llama}}}
    config["models"]["reader"] = {"bundle": STORED / "out/ort"}
    onnx.save(parse("(float[1,2] x) => (float[1,2] y) { y = Neg (x) }"), tmp_path / "other.onnx")
    other = {"model": tmp_path / "other.onnx", "backend": "ort"}
    config["models"]["other"] = other | {"quantization": {"precision": "fp32"}}
    answers = []

    def application(models, prompt):
        # The prompt does not fill its last step, whose padding must stay out of the cache.
        both = {
            name: models[name].generate(prompt, max_tokens=4, temperature=0)
            for name in ("writer", "reader")
        }
        answers.append(both)
        return {"logits": models["reader"].logits(models["reader"].encode(prompt))}

    with npucore.open_models(config) as models:
        application(models, "the a")
    assert npucore.compare_models(config, application, ["the a"], tmp_path / "out").exit_code == 0
    assert len(answers) > 2
    assert all(answer == answers[0] for answer in answers)


@pytest.mark.slow
def test_the_tuned_config_of_a_language_model_builds(tmp_path):
    (tmp_path / "text.txt").write_text(prose(200), encoding="utf-8")
    config = {
        "model": write_llama(tmp_path / "llama"),
        "language": {"context": 16, "prefill": 4},
        "calibration": tmp_path / "text.txt",
        "quantization": {"precision": "w8a16"},
        "gates": {"max_kl_divergence": 0.5},
        "backends": ["ort"],
        "timing": {"warmup": 0, "runs": 1},
    }
    (tuned,) = npucore.tune(config, tmp_path / "out", budget=0).results
    written = yaml.safe_load((tmp_path / "out/tuned.yaml").read_bytes())
    assert written.keys() == config.keys() - {"quantization"}
    assert npucore.build(tmp_path / "out/tuned.yaml", tmp_path / "built").exit_code == 0
    manifest = npucore.sdk.Manifest.read(tmp_path / "built/ort/manifest.json")
    assert manifest.quantization == tuned.chosen.recipe
