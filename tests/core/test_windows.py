"""What is built on Windows is often finished on Linux."""

import numpy as np
import pytest
from PIL import Image

import npucore

pytestmark = pytest.mark.windows


@pytest.mark.slow
def test_the_files_for_a_vendors_tools_have_no_carriage_returns(workspace):
    (workspace.path / "images").mkdir()
    for number, pixels in enumerate(np.random.default_rng(0).integers(0, 256, (4, 8, 8, 3), "u1")):
        Image.fromarray(pixels).save(workspace.path / f"images/{number}.png")
    recipe = {"precision": "fp16", "overrides": {"/head/Gemm": "fp32"}}
    config = workspace.config(
        {"backend": "ascend", "fuse": "auto", "quantization": recipe},
        {"backend": "qnn", "options": {"toolchain": "script"}},
        calibration="images",
        evaluation=None,
        preprocess=[{"frame_size": [8, 8]}, {"normalize": {"mean": 127.5, "std": 32}}],
        verify=False,
    )
    assert npucore.build(config, workspace.out).exit_code == 0
    files = [path for path in workspace.out.rglob("*") if path.suffix in {".cfg", ".sh", ".txt"}]
    assert {"aipp.cfg", "keep_dtype.cfg", "build.sh", "inputs.txt"} <= {path.name for path in files}
    assert [path.name for path in files if b"\r" in path.read_bytes()] == []
