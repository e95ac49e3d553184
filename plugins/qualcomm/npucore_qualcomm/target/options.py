"""The `options` that `qnn` and `snpe` rows share."""

from typing import Annotated, Literal, TypeAlias

from pydantic import AfterValidator, Field, PositiveInt

from npucore.sdk import ConfigPath, Processor, Row, Settings
from npucore_qualcomm.target.socs import SOCS, Soc

PerformanceMode = Literal[
    "burst",
    "sustained_high_performance",
    "high_performance",
    "balanced",
    "low_balanced",
    "high_power_saver",
    "power_saver",
    "low_power_saver",
    "extreme_power_saver",
    "default",
]


class OpPackage(Settings):
    """Operators of the user's own: a QNN op package, or an SNPE UDO."""

    config: ConfigPath
    operators: tuple[str, ...] = Field(min_length=1)
    interface: str = ""
    converter_library: ConfigPath | None = None
    host_library: ConfigPath | None = None
    arm_library: ConfigPath | None = None
    dsp_library: ConfigPath | None = None


class QualcommOptions(Settings):
    toolchain: Literal["auto", "wheel", "sdk", "qairt", "classic", "script", "appbuilder"] = "auto"
    runtime: Literal["htp", "dsp", "gpu", "cpu", "aip"] | None = None
    sdk_root: ConfigPath | None = None
    sdk_python: ConfigPath | None = None
    serial: str | None = None
    vtcm_mb: PositiveInt | None = None
    optimization_level: int = Field(2, ge=1, le=3)
    performance_mode: PerformanceMode = "burst"
    estimate_for: Literal["nearest", "none", "qcs9100", "sa8255", "sa8797"] = "nearest"
    precompiled_layout: Literal["model", "nhwc"] | None = None
    op_packages: tuple[OpPackage, ...] = ()
    socs: dict[Annotated[str, AfterValidator(str.lower)], Soc] = {}

    @property
    def all_socs(self) -> dict[str, Soc]:
        return SOCS | self.socs


QualcommRow: TypeAlias = Row[QualcommOptions]

_PROCESSORS: dict[str, Processor] = {
    "htp": "npu",
    "aip": "npu",
    "dsp": "dsp",
    "gpu": "gpu",
    "cpu": "cpu",
}


def soc_of(row: QualcommRow) -> Soc:
    return row.options.all_socs[str(row.target)]


def vtcm_mb_of(row: QualcommRow) -> int:
    return row.options.vtcm_mb or soc_of(row).vtcm_mb


def runtime_of(row: QualcommRow) -> str:
    return row.options.runtime or ("htp" if soc_of(row).has_htp else "dsp")


def processor_of(row: QualcommRow) -> Processor:
    return _PROCESSORS[runtime_of(row)]
