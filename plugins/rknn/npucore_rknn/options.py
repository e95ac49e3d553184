"""Define the targets, and the `options` of an `rknn` row."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

from npucore.sdk import Row, Settings


@dataclass(frozen=True)
class Chip:
    """What npucore needs to know of one of Rockchip's chips."""

    cores: int = 1
    has_float16: bool = True

    def __str__(self) -> str:
        cores = "1 core" if self.cores == 1 else f"{self.cores} cores"
        return f"an NPU with {cores}" + ("" if self.has_float16 else ", no FP16")


CHIPS = {
    "rk3588": Chip(cores=3),
    "rk3576": Chip(cores=2),
    "rk3568": Chip(),
    "rk3566": Chip(),
    "rk3562": Chip(),
    "rv1106": Chip(has_float16=False),
    "rv1103": Chip(has_float16=False),
}


class RknnOptions(Settings):
    """The `options` of an `rknn` row."""

    serial: str | None = None
    cores: Literal["one", "all"] = "one"


RknnRow: TypeAlias = Row[RknnOptions]
