"""`precision: auto`, and the verdict on each row."""

import re
from dataclasses import replace

import pytest

import npucore
from npucore.analysis.diagnosis.noise_analysis import NoiseAnalysis
from npucore.analysis.tuning import trials
from npucore.config.rows.row import ResolvedRow
from npucore.contracts.records import updated
from npucore.sdk import Latency, Manifest
from support.models import parse
from support.planted import PLAIN, planted

AUTO = {"precision": "auto"}


@pytest.fixture
def fragile(workspace):
    model = planted(0, "outlier")[0]
    model.graph.node[3].op_type = "Elu"
    return workspace.use(model)


def test_a_model_that_is_good_in_8_bits_stays_there_without_a_search(workspace):
    (row,) = npucore.compare(workspace.config(), workspace.out).results
    assert list(row.auto.tried) == ["w8a8"]
    assert (row.precision, row.auto.passed, row.auto.confirmed_on) == ("w8a8", True, "host")
    assert row.fitness.verdict == "fit"


@pytest.mark.slow
def test_a_fragile_model_gets_more_bits_and_build_ships_the_same(fragile):
    config = fragile.config({"backend": "ort", "name": "plain", "quantization": PLAIN})
    assert npucore.compare(config, fragile.path / "plain").results[0].metrics["sqnr_db"] < 25
    config = fragile.config(quantization=PLAIN | AUTO)
    (compared,) = npucore.compare(config, fragile.out).results
    assert compared.metrics["sqnr_db"] >= 25
    assert compared.auto.tried["w8a8"].endswith("too inaccurate")
    (built,) = npucore.build(config, fragile.path / "built").results
    assert (built.cached, built.precisions) == (True, compared.precisions)


@pytest.mark.slow
def test_the_gates_replace_25_db(workspace):
    config = workspace.config(quantization=AUTO, gates={"min_sqnr_db": 55})
    (row,) = npucore.compare(config, workspace.out).results
    assert row.metrics["sqnr_db"] >= 55
    assert row.precision != "w8a8"


@pytest.mark.slow
def test_build_exits_with_1_if_no_recipe_passes(workspace):
    config = workspace.config("ascend", quantization=AUTO, gates={"min_sqnr_db": 201})
    result = npucore.build(config, workspace.out)
    assert result.exit_code == 1
    assert (result.results[0].precision, result.results[0].auto.passed) == ("fp32", False)


@pytest.mark.parametrize(("dearer", "chosen"), [(1.04, "fp16"), (1.06, "w8a16")])
def test_within_5_percent_of_the_cheapest_the_more_accurate_wins(
    dearer, chosen, fragile, monkeypatch
):
    def with_latency(self, trial):
        cost = dearer if trial.recipe.precision == "fp16" else 1.0
        estimate = Latency(source="vendor_estimate", p50_ms=cost, estimated_for="a test")
        return updated(trial, estimate=estimate)

    monkeypatch.setattr(trials.TrialRunner, "with_latency", with_latency)
    (row,) = npucore.build(fragile.config(quantization=PLAIN | AUTO), fragile.out).results
    assert row.precision == chosen


@pytest.mark.slow
def test_a_precision_that_names_a_node_is_never_changed(fragile):
    recipe = PLAIN | AUTO | {"overrides": {"conv4": "w8a8"}}
    npucore.build(fragile.config(quantization=recipe), fragile.out)
    chosen = Manifest.read(fragile.out / "ort/manifest.json").quantization
    assert chosen.precisions != {"w8a8"}
    assert chosen.overrides["conv4"] == "w8a8"


@pytest.mark.slow
def test_a_row_that_is_only_too_slow_keeps_its_fastest_recipe(workspace):
    config = workspace.config("ascend", gates={"max_latency_ms": 1e-9})
    (row,) = npucore.compare(config, workspace.out).results
    predicted = [float(ms) for ms in re.findall(r"predicted (\S+) ms", str(row.auto.tried))]
    assert row.fitness.verdict == "unfit"
    assert row.latency.p50_ms == pytest.approx(min(predicted), rel=0.01)


@pytest.mark.slow
def test_another_table_of_costs_is_another_search(fragile, monkeypatch):
    config = fragile.config("ascend", quantization=PLAIN | AUTO)
    npucore.build(config, fragile.out)
    assert npucore.build(config, fragile.out).results[0].cached
    predictor = ResolvedRow.predictor.fget
    changed = property(lambda row: replace(predictor(row), chip_factor=1.5))
    monkeypatch.setattr(ResolvedRow, "predictor", changed)
    assert not npucore.build(config, fragile.out).results[0].cached


@pytest.mark.slow
def test_tune_ranks_the_layers_anew_after_autos_rough_ranking(fragile, monkeypatch):
    counts, rank = [], NoiseAnalysis.contributions
    monkeypatch.setattr(
        NoiseAnalysis, "contributions", lambda self, s: counts.append(len(s)) or rank(self, s)
    )
    config = fragile.config(quantization=AUTO)
    npucore.build(config, fragile.out)
    npucore.tune(config, fragile.path / "tuned")
    assert (counts[0], counts[-1]) == (2, 6)


@pytest.mark.slow
def test_a_recipe_that_the_backend_gets_wrong_is_never_shipped(workspace, faulty_plugins):
    workspace.use(parse("(float[1,16] x) => (float[1,16] y) { [wave] y = Sin (x) }"))
    row = {"backend": "buggy", "options": {"bug": "always"}}
    result = npucore.build(workspace.config(row, quantization=AUTO), workspace.out)
    assert result.exit_code == 3
    assert "wave" in result.results[0].error


@pytest.mark.slow
def test_a_bad_row_is_called_unfit_in_the_terminal_and_at_the_top_of_the_page(fragile):
    rows = (
        {"backend": "ort", "name": "coarse", "quantization": PLAIN | {"precision": "w4a8"}},
        {"backend": "ort", "name": "exact", "quantization": {"precision": "fp32"}},
    )
    printed = " ".join(fragile.cli("compare", fragile.config(*rows), "--out", "out").stdout.split())
    coarse, exact = npucore.Report.read(fragile.out / "report.json").results
    assert (coarse.fitness.verdict, exact.fitness.verdict) == ("unfit", "fit")
    page = (fragile.out / "report.html").read_text(encoding="utf-8")
    assert "Set precision: auto" in printed
    assert page.index("Set precision: auto") < page.index("SQNR")
    assert "Every backend ran" not in page


@pytest.mark.slow
def test_rows_with_fewer_samples_are_compared_on_the_same_ones(workspace):
    rows = ({"backend": "ort", "name": "all"}, {"backend": "ort", "name": "few", "samples": 3})
    whole, few = npucore.compare(workspace.config(*rows), workspace.out).results
    assert (whole.samples, whole.shared.samples) == (12, 3)
    assert whole.shared.metrics == few.metrics != whole.metrics


@pytest.mark.slow
def test_an_embedding_has_no_top_1_and_a_detector_has_decisions(workspace):
    workspace.use(
        parse(
            """(float[1,16] x) => (float[1,64] embedding) {
                a = Gemm (x, w) embedding = LayerNormalization (a, gain) }""",
            w=(16, 64),
            gain=(64,),
        )
    )
    (row,) = npucore.compare(workspace.config(), workspace.out).results
    assert "top1_agreement" not in row.metrics

    nodes = "{ a = Gemm (x, w) speech = Sigmoid (a) }"
    workspace.use(parse(f"(float[1,16] x) => (float[1,1] speech) {nodes}", w=(16, 1)))
    (row,) = npucore.compare(workspace.config(), workspace.path / "detector").results
    assert row.metrics["decision_agreement"] == 100
    assert "top1_agreement" not in row.metrics


def test_an_interrupted_compare_keeps_its_finished_rows(workspace, monkeypatch):
    from npucore.evaluation.evaluate import Evaluator

    evaluate = Evaluator.evaluate

    def until_the_second(self, deployment, **keys):
        if deployment.row.name == "second":
            raise KeyboardInterrupt
        return evaluate(self, deployment, **keys)

    monkeypatch.setattr(Evaluator, "evaluate", until_the_second)
    config = workspace.config("ort", {"backend": "ort", "name": "second"})
    with pytest.raises(KeyboardInterrupt):
        npucore.compare(config, workspace.out)
    report = npucore.Report.read(workspace.out / "report.json")
    assert ([row.name for row in report.results], report.unfinished) == (["ort"], ("second",))
    assert report.exit_code == 3
    assert "second" in (workspace.out / "report.html").read_text(encoding="utf-8")
    npucore.open_bundle(workspace.out / "ort").close()


def test_recipes_are_priced_by_the_prediction_for_the_rows_own_chip(workspace):
    config = workspace.config("ascend", quantization={"precision": "auto"})
    (row,) = npucore.build(config, workspace.out).results
    assert all("a predicted" in fate for fate in row.auto.tried.values())
