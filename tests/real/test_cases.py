"""The collection of faulty models beside the real data, on every backend at its defaults."""

import pytest

import npucore

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("qualcomm")]

HEALTHY = """
    additive-mask awkward-names boxes-and-scores constant-weights dynamic-batch float16-model
    gemm-row-bias if-branches opset-11 saturating-matmul shared-bias tiny-weights-large-bias
"""


@pytest.mark.parametrize("case", HEALTHY.split())
def test_a_known_fault_is_healthy_everywhere(case, real_data, tmp_path):
    folder = real_data.parent / "cases" / case
    config = {key: folder / f"{key}.npz" for key in ("calibration", "evaluation")}
    config |= {"model": folder / "model.onnx", "backends": ["ort", "qnn", "snpe", "ascend"]}
    for row in npucore.compare(config, tmp_path / "out").results:
        assert row.status == "ok", row.error
        key = "worst_slice_sqnr_db" if case == "boxes-and-scores" else "sqnr_db"
        assert row.metrics[key] >= 25, row.name


PATTERNS = """
    attention-operator ceil-average-pool dilated-deconvolution einsum-attention empty-concat
    floor-to-index gather-then-concat log-mel nearest-rounded-resize optimizer-operators
    q-operators rms-norm small-reciprocal swin-windows-batch-2
"""


@pytest.mark.parametrize("case", PATTERNS.split())
def test_an_awkward_pattern_runs_whole_on_the_npu(case, real_data, tmp_path):
    folder = real_data.parent / "cases" / "patterns" / case
    config = {key: folder / f"{key}.npz" for key in ("calibration", "evaluation")}
    wide = {"backend": "qnn", "name": "wide", "quantization": {"precision": "w8a16"}}
    config |= {"model": folder / "model.onnx", "backends": ["qnn", wide, "ascend"]}
    least = {"qnn": 22, "wide": 30 if case == "log-mel" else 35, "ascend": 25}
    for row in npucore.compare(config, tmp_path / "out").results:
        assert row.status == "ok", row.error
        assert row.placement.cpu_nodes == 0
        assert row.metrics["sqnr_db"] >= least[row.name], row.name
