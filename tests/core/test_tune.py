import numpy as np
import pytest
import yaml

import npucore
from npucore.analysis.tuning import trials
from npucore.analysis.tuning.search import raised
from npucore.sdk import Latency, Precision, Recipe, TargetRules
from support.pictures import PIPELINE, square_detector, write_squares
from support.planted import PLAIN, planted


def tuned(workspace, least, *rows, budget=None):
    config = workspace.config(*rows, quantization=PLAIN, gates={"min_sqnr_db": least})
    return npucore.tune(config, workspace.out, budget=budget)


@pytest.fixture
def faulty(workspace):
    """No free remedy helps its fault, since no scale passes through an Elu."""
    model = planted(0, "outlier")[0]
    model.graph.node[3].op_type = "Elu"
    return workspace.use(model)


@pytest.mark.slow
def test_a_free_remedy_comes_before_more_bits_and_the_file_runs_anywhere(workspace, tmp_path):
    (row,) = tuned(workspace.use(planted(0, "outlier")[0]), 28).results
    assert not row.trials[0].passed
    assert row.passed
    assert row.chosen.kind == "free"
    assert (row.confirmed.samples, row.confirmed.executed_on) == (12, "host")
    moved = (workspace.out / "tuned.yaml").rename(tmp_path / "tuned.yaml")
    assert npucore.compare(moved, tmp_path / "again").exit_code == 0


@pytest.mark.slow
def test_only_the_layers_at_fault_get_more_bits_and_a_stopped_search_resumes(faulty, monkeypatch):
    stopped = tuned(faulty, 28, budget=0)
    assert stopped.exit_code == 1
    assert stopped.results[0].out_of_time
    assert [trial.kind for trial in stopped.results[0].trials] == ["start"]
    (row,) = tuned(faulty, 28).results
    recipe = yaml.safe_load((faulty.out / "tuned.yaml").read_text())["backends"][0]["quantization"]
    assert row.passed
    assert recipe["precision"] == "w8a8"
    cheapest = min((trial for trial in row.trials if trial.passed), key=lambda t: t.bit_operations)
    assert cheapest.recipe.overrides == dict.fromkeys(["conv1", "act1", "conv2"], "w8a16")
    # The two nodes ahead cost hardly more than the conversion that they save, and add accuracy.
    assert recipe["overrides"].keys() == {"conv0", "act0", *cheapest.recipe.overrides}
    assert row.chosen.bit_operations < 1.05 * cheapest.bit_operations
    assert 'class="ring"' in (faulty.out / "tuning.html").read_text()
    monkeypatch.setattr(trials, "score", None)  # Every trial must now come from the cache.
    assert tuned(faulty, 28, budget=0).results[0].chosen.title == row.chosen.title


@pytest.mark.slow
def test_a_uniform_precision_wins_where_the_backend_finds_a_mix_slower(faulty, monkeypatch):
    def estimate(worker, quantized, compiled):
        kinds = set(quantized.plan.precisions.values())
        dearest = 2 * ("fp16" in kinds) + ("w8a16" in kinds)
        return Latency(source="vendor_estimate", p50_ms=len(kinds) + dearest), []

    monkeypatch.setattr("npucore.building.pricing.estimate_latency", estimate)
    (row,) = tuned(faulty, 28).results
    assert any(trial.kind == "mix" and trial.passed for trial in row.trials)
    assert (row.chosen.recipe.precision, row.chosen.recipe.overrides) == ("w8a16", {})


@pytest.mark.usefixtures("qualcomm")
@pytest.mark.slow
def test_an_unreachable_gate_exits_1_with_the_best_recipe(faulty):
    faulty.config({"backend": "qnn", "samples": 2}, gates={"min_sqnr_db": 150})
    done = faulty.cli("tune", "config.yaml", "--out", "out")
    assert done.returncode == 1, done.stderr
    assert "No recipe passes" in done.stdout
    assert "precision: fp16" in (faulty.out / "tuned.yaml").read_text()


@pytest.mark.slow
def test_a_pipelines_files_and_task_gates_carry_over(workspace, tmp_path):
    keys = PIPELINE | write_squares(workspace.use(square_detector()).path)
    config = workspace.config(**keys, gates={"max_drop": {"map": 1}})
    assert npucore.tune(config, workspace.out).exit_code == 0
    assert npucore.compare(workspace.out / "tuned.yaml", tmp_path / "again").exit_code == 0


@pytest.mark.slow
@pytest.mark.usefixtures("faulty_plugins")
def test_the_file_of_an_extensions_step_is_still_found_from_the_tuned_config(workspace, tmp_path):
    keys = PIPELINE | write_squares(workspace.use(square_detector()).path)
    (workspace.path / "factor.txt").write_text("1")
    keys["preprocess"] = [*keys["preprocess"], {"dim_by_file": {"file": "factor.txt"}}]
    config = workspace.config(**keys, extensions="steps", gates={"min_sqnr_db": 5})
    assert npucore.tune(config, workspace.out).exit_code == 0
    assert npucore.compare(workspace.out / "tuned.yaml", tmp_path / "again").exit_code == 0


@pytest.mark.parametrize("override", list(Precision))
@pytest.mark.parametrize("precision", list(Precision))
def test_raising_a_recipe_never_takes_bits_from_an_override(precision, override):
    rules = TargetRules(precisions=frozenset(Precision))
    recipe = raised(Recipe(precision="w4a8", overrides={"node": override}), precision, rules)
    result = recipe.overrides.get("node", recipe.precision)
    assert result.weight_bits >= max(precision.weight_bits, override.weight_bits)
    assert result.activation_bits >= max(precision.activation_bits, override.activation_bits)


def test_what_cannot_be_tuned_is_refused_at_once(workspace):
    workspace.out.mkdir()
    (workspace.out / "tuned.yaml").write_text("mine")
    with pytest.raises(npucore.InputError, match="did not write it"):
        tuned(workspace, 20)
    config = {
        "model": workspace.path / "model.onnx",
        "backends": "ort",
        "gates": {"min_cosine": 0.9},
    }
    with pytest.raises(npucore.InputError, match="must name its data"):
        npucore.tune(
            config | {"calibration": [{"image": np.eye(8) * np.ones((1, 3, 1, 1))}]}, workspace.out
        )
