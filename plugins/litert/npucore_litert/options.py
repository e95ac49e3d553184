"""Define the `options` of a `litert` row."""

from typing import Literal, TypeAlias

from pydantic import NonNegativeInt

from npucore.sdk import Settings

Kernels: TypeAlias = Literal["xnnpack", "builtin", "reference"]


class LiteRtOptions(Settings):
    """The `options` of a `litert` row."""

    kernels: Kernels = "xnnpack"
    threads: NonNegativeInt = 0
    micro: bool = True
