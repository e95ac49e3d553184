"""Define the results of `init`, `import`, `export` and `env`, which name what they wrote."""

from pathlib import Path

from npucore.contracts.assessment import Fitness
from npucore.contracts.records import Document
from npucore.contracts.tensors import TensorSpec


class ImportResult(Document):
    """The result of `import_model`."""

    model: Path
    format: str
    sqnr_db: float
    """The SQNR of the worst output against the framework's own, on a few inputs."""


class InitResult(Document):
    """The result of `init`."""

    config: Path
    guesses: tuple[str, ...] = ()
    """The keys and the steps that were guessed, which the file marks with CHANGE."""


class ExportResult(Document):
    """The result of `export`."""

    folder: Path
    backend: str
    targets: tuple[str, ...]
    inputs: tuple[TensorSpec, ...]
    """What the application passes, ahead of the exported steps."""
    outputs: tuple[TensorSpec, ...]
    """What the application gets, behind the exported steps."""
    steps: tuple[str, ...]
    """The pipeline's steps that went along, whether fused or as graphs for the CPU."""
    steps_left: dict[str, str]
    """The steps that the application must do itself, each with the reason."""
    vendor_runtime: str | None
    """The vendor's runtime that must run the network, or None if npucore's does."""
    model_bytes: int
    """The size of the `model` folder."""
    fitness: Fitness | None = None
    """The worst verdict of the bundles that were exported."""
    warnings: tuple[str, ...]


class Environment(Document):
    """The result of `env`."""

    backend: str
    python: Path
    """The environment's interpreter."""
    is_default: bool
    """True if the backend's rows use it without naming it."""
