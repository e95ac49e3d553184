"""Define the targets, and the `options` of an `ethosu` row."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

from npucore.sdk import ConfigPath, Row, Settings


@dataclass(frozen=True)
class Family:
    """One Ethos-U design, with the system that Vela assumes around it unless a row says more."""

    title: str
    macs_per_cycle: tuple[int, ...]
    system_config: str
    memory_mode: str
    has_booleans: bool = False


_FAMILIES = {
    "u55": Family("Ethos-U55", (32, 64, 128, 256), "Ethos_U55_High_End_Embedded", "Shared_Sram"),
    "u65": Family("Ethos-U65", (256, 512), "Ethos_U65_High_End", "Dedicated_Sram_384KB"),
    "u85": Family(
        "Ethos-U85",
        (128, 256, 512, 1024, 2048),
        "Ethos_U85_SYS_DRAM_Mid",
        "Dedicated_Sram_384KB",
        has_booleans=True,
    ),
}
TARGETS = {
    f"ethos-{name}-{macs}": family
    for name, family in _FAMILIES.items()
    for macs in family.macs_per_cycle
}


class EthosuOptions(Settings):
    """The `options` of an `ethosu` row."""

    system_config: str | None = None
    memory_mode: str | None = None
    config: ConfigPath | None = None
    optimise: Literal["performance", "size"] = "performance"


EthosuRow: TypeAlias = Row[EthosuOptions]


def sections_of(row: EthosuRow) -> dict[str, str]:
    """Return the row's `system_config` and `memory_mode`, with the defaults of its target."""
    family, options = TARGETS[str(row.target)], row.options
    return {
        "system_config": options.system_config or family.system_config,
        "memory_mode": options.memory_mode or family.memory_mode,
    }
