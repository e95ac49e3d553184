"""This module picks the timed chip whose costs predict a row's latency."""

from functools import cache
from pathlib import Path

from npucore.sdk import LatencyModel, Predictor
from npucore_ascend.options import AscendRow, family_of, precision_mode_of
from npucore_ascend.socs import FAMILIES

# Each family's timed chip, and the factor by which its other chips may differ from that one.
_TIMED = {FAMILIES["310P"]: ("Ascend310P3", 1.4), FAMILIES["310B"]: ("Ascend310B1", 2.0)}


@cache
def _model() -> LatencyModel:
    return LatencyModel.read(Path(__file__).with_name("latency.json"))


def predictor_of(row: AscendRow) -> Predictor | None:
    """Return None for a chip whose family was never timed."""
    if family_of(row) not in _TIMED:
        return None
    chip, doubt = _TIMED[family_of(row)]
    doubts = {}
    if chip != row.target:
        doubts[f"the chip was never timed, and borrows the costs of {chip}."] = doubt
    if precision_mode_of(row) != "fp16":
        doubts[f"nothing was timed in the precision mode {precision_mode_of(row)}."] = 1.6
    return Predictor(_model(), chip, doubts, {str(row.target): chip})
