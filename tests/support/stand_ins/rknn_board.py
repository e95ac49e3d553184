"""A board behind Rockchip's toolkit: the real toolkit, but for the calls that need one.

The row's Python loads this at its start. The board answers with the simulator's results for the
model that the test names, and refuses what the toolkit's documentation says that a board does.
"""

import json
import os
from pathlib import Path


def install():
    from rknn.api import RKNN

    real = dict(vars(RKNN))
    board = json.loads(os.environ["RKNN_BOARD"])

    def load_rknn(self, path):
        self.is_loaded = Path(path).read_bytes().startswith(b"RKNN")
        return 0 if self.is_loaded else -1

    def init_runtime(self, target=None, device_id=None, core_mask=0):
        if not hasattr(self, "is_loaded"):
            return real["init_runtime"](self, target)
        if (target, device_id or board["serial"]) != (board["chip"], board["serial"]):
            return -1
        Path(board["record"]).write_text(str(core_mask))
        real["config"](self, target_platform=target)
        real["load_onnx"](self, board["model"])
        real["build"](self, do_quantization=False)
        return real["init_runtime"](self)

    def inference(self, inputs, data_format=None):
        if hasattr(self, "is_loaded") and set(data_format or ["nhwc"]) != {"nhwc"}:
            return None
        return real["inference"](self, inputs, data_format)

    def eval_perf(self, is_print=True, fix_freq=True):
        assert not fix_freq, "that would leave the board's clocks pinned"
        return "Performance\nTotal Time(us): 1250\nFPS: 800.00\n"

    for method in (load_rknn, init_runtime, inference, eval_perf):
        setattr(RKNN, method.__name__, method)
