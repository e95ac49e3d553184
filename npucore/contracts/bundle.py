"""A bundle: the folder that holds one deployed model, and works wherever it is moved."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Literal

from npucore.contracts.artifacts import Compiled, Latency
from npucore.contracts.precision import Precision
from npucore.contracts.recipe import Recipe
from npucore.contracts.records import Document, Record
from npucore.contracts.tensors import TensorSpec

MANIFEST = "manifest.json"
INDEX = "index.json"


class FileEntry(Record):
    sha256: str
    size: int


class Part(Record):
    """One piece of a split model: an ONNX file for the CPU, or else a bundle in a sub-folder."""

    path: str
    on_cpu: bool
    inputs: tuple[str, ...]


class Manifest(Document):
    kind: ClassVar[str] = "bundle manifest"

    backend: str
    target: str | None
    options: dict[str, Any]
    extensions: dict[str, Any]
    """Those that the bundle needs, each with its options."""
    quantization: Recipe
    precisions: dict[Precision, int]
    """How many nodes really compute at each precision, the recipe's own first."""
    quantizer: Literal["npucore", "vendor", "imported"] | None
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    network_inputs: tuple[TensorSpec, ...]
    """The user's model's, which `inputs` are unless preprocess steps are fused."""
    result_names: tuple[str, ...] = ()
    """What each of `outputs` is, if postprocess steps are fused."""
    pipeline: dict[str, Any]
    model: str | None = None
    simulation: str | None = None
    parts: tuple[Part, ...] = ()
    compiled: Compiled
    estimate: Latency | None = None
    versions: dict[str, str]
    warnings: tuple[str, ...]
    files: dict[str, FileEntry]

    @property
    def artifact_bytes(self) -> int:
        return sum(self.files[name].size for name in self.compiled.files)


class IndexEntry(Record):
    backend: str
    target: str
    bundle: str


class Index(Document):
    """The bundles of the rows that named several targets."""

    kind: ClassVar[str] = "index of bundles"

    bundles: tuple[IndexEntry, ...]


@dataclass(frozen=True)
class Bundle:
    """A bundle whose files have passed their checksums."""

    path: Path
    manifest: Manifest
