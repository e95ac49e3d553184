"""One verdict, which `build`, `compare`, `auto` and `export` all read."""

import json
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

import npucore
from npucore.config.gates import Gates
from npucore.contracts.assessment import Drop, OutputFidelity, SimulatorScores
from npucore.evaluation.scoring import Scores
from npucore.evaluation.verdict.findings import Evidence
from npucore.evaluation.verdict.fitness import judge
from npucore.metrics.intervals import share_interval, sqnr_margin_db
from support.models import parse, samples_for, sqnr
from support.planted import PLAIN, planted

COARSE = PLAIN | {"precision": "w4a8"}


@pytest.fixture
def fragile(workspace):
    model = planted(0, "outlier")[0]
    model.graph.node[3].op_type = "Elu"
    return workspace.use(model)


def kept_in(bundle):
    return json.loads((bundle / "manifest.json").read_bytes())["assessment"]


@pytest.mark.slow
def test_an_unfit_row_exits_with_1_everywhere_and_is_exported_only_by_force(fragile):
    config = fragile.config(quantization=COARSE)
    built = fragile.cli("build", config, "--out", "built")
    report = npucore.compare(config, fragile.out)
    (row,) = report.results
    assert (built.returncode, report.exit_code, row.fitness.verdict) == (1, 1, "unfit")
    assert row.fitness.reason in " ".join(built.stdout.split())
    kept = kept_in(fragile.path / "built/ort")
    assert kept == kept_in(fragile.out / "ort")
    actual = npucore.run(fragile.out / "ort", fragile.path / "evaluation.npz").arrays["t5"]
    own = sqnr(fragile.expected()["t5"], actual)
    assert kept["metrics"]["sqnr_db"] == pytest.approx(own, abs=0.01)

    refused = fragile.cli("export", "out/ort", "--out", "app")
    assert (refused.returncode, (fragile.path / "app").exists()) == (1, False)
    assert row.fitness.reason in refused.stderr
    forced = fragile.cli("export", "out/ort", "--out", "app", "--force")
    assert (forced.returncode, "Ship app" in forced.stdout) == (0, False)
    assert row.fitness.reason in (fragile.path / "app/README.md").read_text(encoding="utf-8")


@pytest.mark.slow
def test_without_a_named_precision_the_bundle_is_fit(fragile):
    result = npucore.build(fragile.config(quantization={"algorithms": []}), fragile.out)
    (row,) = result.results
    assert (result.exit_code, row.fitness.verdict) == (0, "fit")
    assert row.auto.tried["w8a8"].endswith("too inaccurate")
    assert npucore.export(fragile.out / "ort", fragile.path / "app").fitness == row.fitness


@pytest.mark.slow
def test_loud_samples_that_the_search_never_saw_still_decide(workspace):
    workspace.use(parse("(float[1,16] x) => (float[1,16] y) { y = MatMul (x, w) }", w=(16, 16)))
    samples = samples_for(workspace.model, 200, seed=1)
    samples["x"][1::50] *= 6
    np.savez(workspace.path / "evaluation.npz", **samples)
    (built,) = npucore.build(workspace.config(), workspace.out).results
    (compared,) = npucore.compare(workspace.config(), workspace.path / "compared").results
    assert (built.samples, built.fitness, built.metrics) == (
        200,
        compared.fitness,
        compared.metrics,
    )
    assert built.fitness.verdict == "fit"
    assert "as a bundle" in built.auto.tried["w8a8"]


@pytest.mark.slow
def test_auto_and_diagnose_cut_through_a_node_with_several_outputs(workspace):
    text = """(float[1,8] x) => (float[1,8] y) {
        a = Gemm (x, w) left, right = Split <axis = 1, num_outputs = 2> (a)
        inner = Gemm (right, v) sum = Add (inner, right)
        all = Concat <axis = 1> (left, right, sum) y = Gemm (all, u) }"""
    workspace.use(parse(text, opset=18, w=(8, 16), v=(8, 8), u=(24, 8)))
    config = workspace.config(gates={"min_sqnr_db": 45})
    (row,) = npucore.build(config, workspace.out).results
    assert row.auto.passed
    assert len(row.auto.tried) > 1
    config = workspace.config(gates={"min_sqnr_db": 45}, quantization={"precision": "w8a8"})
    assert npucore.diagnose(config, workspace.out).results[0].culprits


def test_run_writes_no_nan(workspace):
    workspace.use(parse("(float[1,8] x) => (float[1,8] y) { y = Sqrt (x) }"))
    fp32 = {"precision": "fp32"}
    npucore.build(
        workspace.config(quantization=fp32, calibration=None, evaluation=None), workspace.out
    )
    printed = workspace.cli(
        "run", workspace.out / "ort", "--input", "evaluation.npz", "--output", "y.npz"
    )
    assert (printed.returncode, (workspace.path / "y.npz").exists()) == (3, False)
    assert 'output "y" holds NaN' in printed.stderr


def test_one_sample_is_doubtful_and_export_repeats_the_doubt(workspace):
    config = workspace.config(evaluation={"path": "evaluation.npz", "limit": 1})
    result = npucore.build(config, workspace.out)
    (row,) = result.results
    assert (result.exit_code, row.fitness.verdict, row.precision) == (0, "doubtful", "w8a8")
    assert "32 samples" in row.fitness.reason
    printed = workspace.cli("export", "out/ort", "--out", "app").stdout
    assert row.fitness.reason in " ".join(printed.split())


@pytest.mark.slow
def test_a_build_without_its_evaluation_data_is_still_scored(fragile):
    config = fragile.config(evaluation="elsewhere.npz", quantization=COARSE)
    assert npucore.build(config, fragile.out).exit_code == 1
    (row,) = npucore.build(fragile.config(evaluation="elsewhere.npz"), fragile.out).results
    assert row.fitness.verdict == "doubtful"
    assert "calibrated it" in row.fitness.reason


def test_a_bundle_without_any_samples_says_that_it_was_not_scored(workspace):
    config = workspace.config(calibration=None, evaluation=None, quantization={"precision": "fp16"})
    (row,) = npucore.build(config, workspace.out).results
    assert (row.fitness.verdict, row.samples) == ("doubtful", 0)


@pytest.mark.slow
@pytest.mark.usefixtures("faulty_plugins")
def test_the_emulator_scores_all_samples_and_the_simulator_a_few(workspace):
    rows = [
        {"backend": "buggy", "name": "plain"},
        {"backend": "buggy", "name": "one", "samples": 1},
        {"backend": "buggy", "name": "named", "samples": 5, "execute_on": "vendor_simulator"},
    ]
    plain, one, named = npucore.compare(workspace.config(*rows), workspace.out).results
    assert (plain.executed_on, plain.samples, plain.simulator.samples) == ("emulator", 12, 8)
    assert (one.metrics, one.fitness, one.simulator.samples) == (plain.metrics, plain.fitness, 1)
    assert (named.executed_on, named.samples, named.simulator) == ("vendor_simulator", 5, None)
    assert plain.shared.metrics == named.metrics


@pytest.mark.slow
def test_a_gate_on_one_output_leaves_the_others_to_our_limits(workspace):
    text = """(float[1,16] x) => (float[1,16] loud, float[1,16] quiet) {
        loud = MatMul (x, w) quiet = MatMul (x, v) }"""
    workspace.use(parse(text, w=(16, 16), v=(16, 16)))

    def gated(**limits):
        config = workspace.config(quantization=COARSE, gates={"min_sqnr_db": limits})
        return npucore.build(config, workspace.out).results[0]

    assert '"quiet" has' in gated(loud=5).fitness.reason
    assert gated(loud=5, quiet=5).fitness.verdict == "fit"
    assert [g.gate for g in gated(loud=5, quiet=90).gates if not g.passed] == ["min_sqnr_db.quiet"]
    printed = workspace.cli("build", "config.yaml", "--out", "out").stdout
    assert len(re.findall(r"(?m)^(loud|quiet) +values +[\d.]+ dB", printed)) == 2
    with pytest.raises(npucore.InputError, match=r'gates\.min_sqnr_db: unknown output "laud"'):
        gated(laud=5)
    with pytest.raises(npucore.InputError, match=r"gates\.min_sqnr_db\.loud: "):
        gated(loud="high")


@pytest.mark.slow
def test_rows_that_share_a_verdict_hear_it_once_and_remarks_wait_for_verbose(workspace):
    config = workspace.config("ort", "ascend")
    short = workspace.cli("compare", config, "--out", "out").stdout
    assert short.count("Fit to ship") == 1
    assert "ort, ascend: Fit to ship" in short
    assert "interval is widened" not in short
    assert (
        "interval is widened"
        in workspace.cli("compare", config, "--out", "out", "--verbose").stdout
    )


def output(decibels, values=10_000, margin=0.3):
    return OutputFidelity(
        sqnr_db=decibels, margin_db=margin, cosine=1, worst_slice=None, values=values
    )


def verdict_on(scores, simulator=None):
    findings = judge(Evidence(scores, simulator), Gates())
    return min((f.verdict for f in findings), key=["unfit", "doubtful", "fit"].index)


@pytest.mark.parametrize(
    ("samples", "figures", "verdict"),
    [
        (4, output(22, values=4), "doubtful"),
        (4, output(29, values=4), "doubtful"),
        (4, output(10, values=4), "unfit"),
        (4, output(60, values=4), "fit"),
        (32, output(27, values=32), "fit"),
        (32, output(24, values=32), "unfit"),
        (1, output(19, margin=None), "unfit"),
        (8, output(27, margin=4), "doubtful"),
    ],
)
def test_too_few_numbers_are_doubtful_and_many_wrong_ones_are_not(samples, figures, verdict):
    assert verdict_on(Scores(samples=samples, outputs={"y": figures})) == verdict


@pytest.mark.parametrize(
    ("samples", "decibels", "agreement", "drop", "verdict"),
    [
        (400, 18, 99, None, "fit"),
        (20, 18, 100, None, "unfit"),
        (20, 30, 90, None, "fit"),
        (400, 30, 80, None, "unfit"),
        (400, 18, 96, (0.5, -1, 2), "fit"),
        (2000, 15, 88, (0.6, -0.3, 1.5), "fit"),
        (400, 18, 90, (0.5, -2, 3), "doubtful"),
        (400, 18, 90, (2, -0.5, 4.5), "unfit"),
        (400, 40, 96, (3, 1.5, 4.5), "unfit"),
        (12, 40, 92, (8.3, -12, 26), "fit"),
    ],
)
def test_a_classifier_passes_on_labels_or_agreement_or_else_on_25_db(
    samples, decibels, agreement, drop, verdict
):
    drops = {"top1": Drop(reference=80, drop=drop[0], low=drop[1], high=drop[2])} if drop else {}
    scores = Scores(
        samples=samples,
        outputs={"y": output(decibels)},
        metrics={"top1_agreement": agreement},
        drops=drops,
        task_outputs=("y",),
        task_trials=samples,
    )
    assert verdict_on(scores) == verdict


@pytest.mark.parametrize(
    ("theirs", "ours", "values", "verdict"),
    [(23, 27, 4000, "unfit"), (23, 23.3, 4000, "fit"), (23, 27, 8, "fit"), (26, 28, 4000, "fit")],
)
def test_what_the_simulator_loses_on_a_few_samples_counts_for_all(theirs, ours, values, verdict):
    simulator = SimulatorScores(
        executor="a test",
        samples=4,
        metrics={},
        outputs={"y": output(theirs, values)},
        emulator_metrics={},
        emulator_outputs={"y": output(ours, values)},
    )
    assert verdict_on(Scores(samples=100, outputs={"y": output(27.5)}), simulator) == verdict


@given(st.integers(1, 2000), st.floats(0, 1))
def test_the_interval_of_a_share_is_scipys(count, share):
    hits = round(share * count)
    expected = binomtest(hits, count).proportion_ci(method="wilson")
    assert np.divide(share_interval(100 * hits / count, count), 100) == pytest.approx(
        expected, abs=1e-6
    )


def test_the_interval_of_an_sqnr_holds_the_true_one_19_times_in_20():
    random, held = np.random.default_rng(0), 0
    for _ in range(400):
        signals, noises = random.gamma(4, size=(2, 16))
        error = 10 * np.log10(signals.sum() / noises.sum())
        held += abs(error) <= sqnr_margin_db(signals.tolist(), noises.tolist())
    assert 0.92 <= held / 400 <= 0.98
