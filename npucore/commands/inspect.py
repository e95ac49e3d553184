"""`npucore inspect`."""

import tempfile
from os import PathLike
from pathlib import Path

from npucore.commands.backends import backends
from npucore.contracts.bundle import MANIFEST
from npucore.contracts.errors import BackendError, InputError, UnavailableError
from npucore.contracts.results import Inspection
from npucore.host.bundles import read_bundle
from npucore.host.worker import Worker
from npucore.runtime.workers.client import SERVER

_TIMEOUT_S = 120


def inspect(path: str | PathLike[str]) -> Inspection:
    """Describe an ONNX model, a bundle, or a vendor's file that an installed backend knows."""
    file = Path(path)
    if file.is_dir() or file.name == MANIFEST:
        return _inspect_bundle(file if file.is_dir() else file.parent)
    if file.is_file() and file.suffix.lower() != ".onnx" and (found := _ask_backends(file)):
        return found
    return _inspect_onnx(file)


def _inspect_onnx(file: Path) -> Inspection:
    from npucore.graph.summary import summarise_onnx

    return summarise_onnx(file)


def _inspect_bundle(folder: Path) -> Inspection:
    manifest = read_bundle(folder).manifest
    placement = manifest.compiled.placement
    details = {
        **manifest.model_dump(mode="json", include={"backend", "target", "precisions"}),
        **{
            key: [next(iter(step)) for step in manifest.pipeline[key]]
            for key in ("preprocess", "postprocess")
        },
        "fused": manifest.pipeline["fused"],
        "overrides": manifest.quantization.overrides,
        "placement": placement and placement.model_dump(mode="json", exclude_defaults=True),
        "ships": manifest.compiled.files,
        "files": {name: entry.size for name, entry in manifest.files.items()},
        "costs": manifest.compiled.costs,
        "estimate": manifest.estimate and manifest.estimate.model_dump(exclude_defaults=True),
        "versions": manifest.versions,
        "warnings": manifest.warnings,
    }
    boundary = Inspection(format="", inputs=manifest.inputs, outputs=manifest.outputs)
    return (_inspect_onnx(folder / manifest.model) if manifest.model else boundary).model_copy(
        update={"format": "npucore bundle", "details": {k: v for k, v in details.items() if v}}
    )


def _ask_backends(file: Path) -> Inspection | None:
    loadable = [status.name for status in backends().backends if status.summary or status.usable]
    with (
        tempfile.TemporaryDirectory(prefix="npucore-") as scratch,
        Worker(SERVER, log=Path(scratch, "worker.log"), timeout=_TIMEOUT_S) as worker,
    ):
        for backend in loadable:
            try:
                reply = worker.call("inspect", backend=backend, path=file.absolute())
            except BackendError as error:
                kind = UnavailableError if isinstance(error, UnavailableError) else InputError
                raise kind(f"{file}: {error}") from error
            if reply is not None:
                return Inspection.model_validate(reply).model_copy(update={"backend": backend})
    return None
