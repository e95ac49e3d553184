"""Read placement, cycles and memory from what the toolkit prints as it builds."""

import re
from dataclasses import dataclass

_LAYER = re.compile(
    r"\] \d+ +(?P<op>\S+) +\w+ +(?P<unit>NPU|CPU|GPU) .* \d+/\d+/(?P<cycles>\d+) +(?P<kb>\d+) +"
    r"[^:\s]+:(?P<name>.*?) *$",
    re.MULTILINE,
)
_MEMORY = {"peak_memory_bytes": "Internal", "weight_bytes": "Weight"}
_AT_THE_ENDS = {"InputOperator", "OutputOperator"}


@dataclass(frozen=True)
class Layer:
    """One line of the toolkit's table of layers."""

    name: str
    op_type: str
    is_on_npu: bool
    cycles: int
    ddr_bytes: int


def layers_in(printed: str) -> list[Layer]:
    """Return the layers, without those that only pass the inputs and the outputs."""
    return [
        Layer(m["name"], m["op"], m["unit"] == "NPU", int(m["cycles"]), 1024 * int(m["kb"]))
        for m in _LAYER.finditer(printed)
        if m["op"] not in _AT_THE_ENDS
    ]


def memory_in(printed: str) -> dict[str, int]:
    """Return the bytes of the working memory and of the weights."""
    return {
        name: round(1024 * float(kilobytes))
        for name, kind in _MEMORY.items()
        for kilobytes in re.findall(rf"Total {kind} Memory Size: ([\d.e+]+)KB", printed)
    }


def errors_in(printed: str) -> list[str]:
    """Return the errors of the toolkit's compiler, but for one that every build prints."""
    errors = re.findall(r"^E RKNN: \S+ (.*)", printed, re.MULTILINE)
    return [error for error in errors if not error.startswith("Unkown op target")]
