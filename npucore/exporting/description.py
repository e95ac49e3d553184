"""Define runtime.json, which is all that the native runtime knows about a model."""

from typing import ClassVar, Literal

from npucore.contracts.artifacts import Processor
from npucore.contracts.bundle import FileEntry
from npucore.contracts.records import Published
from npucore.contracts.seals import SealedDocument
from npucore.contracts.shipping import Port, Provider, ShippedTensor

RUNTIME_JSON = "runtime.json"


class StagePart(Published):
    """One file. It reads each input from the latest earlier output of that name."""

    file: str
    processor: Processor
    provider: Provider | None
    vendor_runtime: str | None = None
    """The vendor's runtime that must run the file, if there is no provider for it."""
    config: dict[str, str] = {}
    """The entries of ONNX Runtime's session configuration."""
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]


class Tie(Published):
    """One tensor of state, which starts as zeros. Both ends have the form that is held.

    If the output is shorter on one axis in any variant, it holds only new rows, which go behind the
    state's. Otherwise it holds the whole state. Either way, the newest rows are the next input.
    """

    input: ShippedTensor
    output: ShippedTensor
    """The last part's output that has this name, type and shape."""

    @property
    def adds_rows(self) -> bool:
        """Return True if the output's length differs from the state's."""
        return self.input.shape != self.output.shape


class Stage(Published):
    """A run of parts at which an application may start or stop."""

    name: Literal["preprocess", "network", "postprocess"]
    inputs: tuple[ShippedTensor, ...]
    outputs: tuple[ShippedTensor, ...]
    parts: tuple[StagePart, ...]
    state: tuple[Tie, ...] = ()
    """What the runtime keeps between runs. The parts read it beside `inputs`."""


class Scaling(Published):
    """The first preprocess steps, which the runtime does itself on frames of any size."""

    layout: Literal["nhwc", "nv12", "nv21"] = "nhwc"
    yuv_weights: tuple[tuple[int, ...], ...] = ()
    """Each of R, G and B is (its row @ [Y - yuv_black, U - 128, V - 128] + 128) >> 8."""
    yuv_black: int = 0
    swaps_channels: bool = False
    fit: Literal["size", "short_side", "height", "letterbox"] | None = None
    """How the frame is resized. `short_side` and `height` take the first number of `size`."""
    size: tuple[int, int] = (1, 1)
    interpolation: Literal["nearest", "box", "bilinear", "bicubic", "lanczos"] = "nearest"
    matches: Literal["pillow", "opencv"] = "opencv"
    may_start_with_height: bool = False
    """True if the height is resized first where it shrinks by over twice what the width does."""
    border: int = 0
    crop: Literal["down", "even", "corner"] | None = None
    """Where `output` is cut out: in the middle, with half the margin rounded so, or at `corner`."""
    corner: tuple[int, int] = (0, 0)
    frame_size: tuple[int, int] | None = None
    """The size of the frame that the first stage's input is. Without one, that is `output`."""
    output: ShippedTensor
    placement: ShippedTensor = ShippedTensor(name="frame placement", dtype="float64", shape=(3, 3))
    """Any part may read the offsets, the scales and the frame's size, for x, y and neither."""


class BuildVariant(Published):
    """A build at one set of shapes. All variants have the same state."""

    name: str
    stages: tuple[Stage, ...]


class Build(Published):
    """The whole model for one target. Each stage's outputs are the next one's inputs."""

    target: str | None
    is_cpu_fallback: bool = False
    """True for the build that runs only if no other can, and the application allows it."""
    stages: tuple[Stage, ...]
    variants: tuple[BuildVariant, ...] = ()
    """The shapes that the model takes, the smallest first. `stages` are then the largest's."""
    scaling: Scaling | None = None
    files: dict[str, FileEntry]
    """The checksum of every file that the build needs, by its path from this file's folder."""

    @property
    def state(self) -> tuple[Tie, ...]:
        """Return what the runtime keeps between runs."""
        return tuple(tie for stage in self.stages for tie in stage.state)

    @property
    def vendor_runtime(self) -> str | None:
        """Return the vendor's runtime that must run the network, if ours cannot."""
        named = (part.vendor_runtime for stage in self.stages for part in stage.parts)
        return next(filter(None, named), None)


class Chip(Published):
    """A chip that the backend knows, whether or not a build runs on it."""

    name: str
    soc_ids: tuple[int, ...]
    """The numbers that /sys/devices/soc0/soc_id shows for it."""
    runs: str | None
    """The target of the build that runs on it, if any does."""


class RuntimeDescription(SealedDocument, Published):
    """The description of an exported model."""

    kind: ClassVar[str] = "description of an exported model"

    schema_version: int = 3
    """Version 2 has no scaling, and version 1 has neither that nor state nor variants."""
    backend: str
    builds: tuple[Build, ...]
    chips: tuple[Chip, ...]
    steps_left: dict[str, str]
    """The pipeline's steps that the application must do itself, each with the reason.

    Their settings are in steps.json, beside this file.
    """
