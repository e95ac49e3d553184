"""Each task's own figures, their default limits, and the user's own function."""

import cv2
import numpy as np
import pytest
from scipy.stats import spearmanr

import npucore
from npucore.metrics.figures import FIGURES_BY_TASK
from support.models import parse, rows_of, run_onnx

RANDOM = np.random.default_rng(0)


def figures(task, *pairs):
    accumulator = FIGURES_BY_TASK[task]()
    for expected, actual in pairs:
        accumulator.add(np.asarray(expected), np.asarray(actual))
    return accumulator.results()


@pytest.mark.parametrize("channels_last", [False, True])
def test_psnr_and_ssim_are_those_of_opencvs_filters(channels_last):
    x = cv2.blur(RANDOM.random((40, 30, 3)), (3, 3))
    y = x + RANDOM.normal(0, 0.03, x.shape)
    mx, my, xx, yy, xy = (cv2.GaussianBlur(a, (11, 11), 1.5) for a in (x, y, x * x, y * y, x * y))
    ssim = (2 * mx * my + 1e-4) * (2 * (xy - mx * my) + 9e-4)
    ssim /= (mx**2 + my**2 + 1e-4) * (xx - mx**2 + yy - my**2 + 9e-4)
    pair = [a[None] if channels_last else a.transpose(2, 0, 1)[None] for a in (x, y)]
    expected = {"psnr_db": cv2.PSNR(x, y, 1), "ssim": ssim[5:-5, 5:-5].mean()}
    assert figures("image", pair) == pytest.approx(expected, rel=1e-5)


def test_si_sdr_is_blind_to_gain_but_not_to_silence():
    sound, other = np.sin(np.arange(800) * np.pi / 8), np.cos(np.arange(800) * np.pi / 8)
    assert figures("sound", (sound, 3 * (sound + other / 10)))["si_sdr_db"] == pytest.approx(20)
    assert figures("sound", (sound, 0 * sound))["si_sdr_db"] < 0


def test_ranks_are_spearmans_over_all_samples():
    scores = RANDOM.random(50)
    rounded = np.round(scores + RANDOM.normal(0, 0.1, 50), 1)
    found = figures("scores", *zip(scores, rounded, strict=True))["rank_correlation"]
    assert found == pytest.approx(spearmanr(scores, rounded).statistic)
    vectors, rotation = RANDOM.normal(size=(12, 1, 8)), np.linalg.qr(RANDOM.normal(size=(8, 8)))[0]
    turned = figures("embedding", *zip(vectors, vectors @ rotation, strict=True))
    assert turned["rank_correlation"] == pytest.approx(1)


@pytest.mark.parametrize("others", [(), (0,), (0, 5, 5)])
def test_keypoints_are_found_in_a_flat_vector(others):
    places = np.vstack([[100, 100], [160, 180], RANDOM.uniform(100, 160, (58, 2))])
    points = np.hstack([places, np.tile(others, (60, 1))])
    moved = points + np.array([3, 4, *[9] * len(others)])
    found = figures("keypoints", (points.reshape(1, -1), moved.reshape(1, -1)))
    assert found["keypoint_error"] == pytest.approx(5)


def test_a_masks_iou_is_the_mean_over_its_classes():
    labels, predicted = np.array([[0, 1, 1, 2, 2, 2]] * 5), np.array([[0, 1, 0, 2, 2, 2]] * 5)
    scores = np.float32(np.eye(3)[predicted]).transpose(2, 0, 1)[None]
    assert figures("mask", (labels, scores))["mask_iou"] == pytest.approx(75)


@pytest.fixture
def denoiser(workspace):
    text = """(float[1,3,16,16] x) => (float[1,3,16,16] y) {
        a = Conv <pads = [1,1,1,1]> (x, w) y = Sigmoid (a) }"""
    return workspace.use(parse(text, w=(3, 3, 3, 3)))


def compared(workspace, precision, **keys):
    config = workspace.config(tasks={"y": "image"}, quantization={"precision": precision}, **keys)
    return npucore.compare(config, workspace.out).results[0]


def test_an_image_is_judged_by_its_psnr_and_its_worst_samples_are_shown(denoiser):
    row = compared(denoiser, "w8a8")
    assert (row.fitness.verdict, "PSNR" in row.fitness.reason) == ("fit", True)
    assert (denoiser.out / "report.html").read_text("utf-8").count("data:image/jpeg") == 6
    row = compared(denoiser, "w4a8", pictures=False, gates={"min_psnr_db": {"y": 60}})
    assert (row.is_unfit, row.gates[0].value) == (True, row.metrics["psnr_db"])
    assert "data:image/jpeg" not in (denoiser.out / "report.html").read_text("utf-8")


def test_with_labels_the_loss_to_float_decides(denoiser):
    exact = run_onnx(denoiser.model, rows_of(denoiser.evaluation))["y"]
    verdicts = []
    for distance in (0.1, 0.001):
        np.savez(denoiser.path / "clean.npz", y=exact + distance)
        row = compared(
            denoiser, "w8a8", evaluation={"path": "evaluation.npz", "labels": "clean.npz"}
        )
        assert row.drops["psnr_db"].reference == pytest.approx(-20 * np.log10(distance), abs=0.01)
        verdicts.append(row.fitness.verdict)
    assert verdicts == ["fit", "unfit"]
    np.savez(denoiser.path / "clean.npz", y=exact[:5])
    with pytest.raises(npucore.InputError, match="there are 12 samples"):
        compared(denoiser, "w8a8", evaluation={"path": "evaluation.npz", "labels": "clean.npz"})


def test_the_users_function_is_a_metric_with_a_gate(denoiser):
    file, keys = denoiser.path / "own.py", {"functions": {"gap": "own.py:gap"}}
    file.write_text("def gap(expected, actual):\n    return abs(expected['y'] - actual['y']).max()")
    row = compared(denoiser, "w8a8", **keys, gates={"max_function": {"gap": 1e-6}})
    assert (row.is_unfit, row.gates[0].gate) == (True, "max_function.gap")
    assert 1e-3 < row.metrics["gap"] < 0.1
    with pytest.raises(npucore.InputError, match='function "gab"'):
        compared(denoiser, "w8a8", **keys, gates={"max_function": {"gab": 1}})
