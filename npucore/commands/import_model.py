"""`npucore import`, and the same for a config whose `model` is not ONNX."""

import json
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from os import PathLike
from pathlib import Path
from typing import Any

from npucore.config.rows.extensions import Extensions
from npucore.config.single import DEFAULT_TIMEOUT_S
from npucore.contracts.errors import BackendError, InputError, UnavailableError
from npucore.contracts.results import ImportResult
from npucore.discovery.registry import code_digest
from npucore.host.cache import Cache
from npucore.host.digests import digest, file_digest, index_folder
from npucore.host.worker import Worker
from npucore.importers.pytorch import save_module

_SERVER = "npucore.project.import_server:ImportServer"
_CONVERTERS = ("torch", "onnxscript", "tf2onnx", "keras")


def import_model(
    source: Any,
    out: str | PathLike[str],
    *,
    shapes: Mapping[str, Sequence[int]] | None = None,
    example: Any = None,
) -> ImportResult:
    """Write ONNX to `out`, checked against the framework's own output.

    `source` is a file, a SavedModel's folder, or a `torch.nn.Module` with `example` inputs.
    """
    destination = Path(out)
    if destination.exists():
        raise InputError(f"{destination}: already exists. Choose another name.")
    with tempfile.TemporaryDirectory(prefix="npucore-") as scratch:
        if not isinstance(source, str | PathLike):
            if example is None or not hasattr(source, "modules"):
                raise InputError("give a path, or a torch.nn.Module with example inputs.")
            save_module(source, example, source := Path(scratch, "module.pt2"))
        result = imported(Path(source), shapes or {}, Extensions(), Cache())
    if result is None:
        raise InputError(
            f"{source}: not a .pt2, .pb, .keras, .h5 or .tflite file, or a SavedModel."
        )
    from npucore.graph.files import read_onnx, write_onnx

    destination.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=destination.parent) as partial:
        files = write_onnx(read_onnx(result.model), Path(partial, destination.name))
        if taken := [f.name for f in files if destination.with_name(f.name).exists()]:
            raise InputError(
                f"{destination.with_name(taken[0])}: already exists. Choose another name."
            )
        for file in reversed(files):
            shutil.move(file, destination.with_name(file.name))
    return result.model_copy(update={"model": destination})


def imported(
    path: Path, shapes: Mapping[str, Sequence[int]], extensions: Extensions, cache: Cache
) -> ImportResult | None:
    """The model as ONNX in the cache, if an importer takes it."""
    name = next((name for name, own in extensions.importers().items() if own.takes(path)), None)
    if name is None:
        return None
    if not path.exists():
        raise InputError(f"{path} does not exist. Check the path.")

    def produce(folder: Path) -> None:
        with (
            tempfile.TemporaryDirectory(prefix="npucore-") as scratch,
            Worker(_SERVER, log=Path(scratch, "worker.log"), timeout=DEFAULT_TIMEOUT_S) as worker,
        ):
            arguments = {"path": path.absolute(), "shapes": shapes, "onnx": folder / "model.onnx"}
            try:
                decibels = worker.call(
                    "convert", importer=name, extensions=extensions.given, **arguments
                )
            except BackendError as error:
                advice = "" if isinstance(error, UnavailableError) else f"{name} import failed: "
                raise InputError(f"{path}: {advice}{error}") from error
        (folder / "check.json").write_text(json.dumps(decibels))

    whole = path.parent if path.name == "saved_model.pb" else path
    content = (
        {n: e.sha256 for n, e in index_folder(whole).items()}
        if whole.is_dir()
        else file_digest(whole)
    )
    key = digest(content, name, shapes, _versions(), code_digest("npucore"), extensions.digest)
    folder = cache.fetch("import", key, produce).path
    decibels = json.loads((folder / "check.json").read_text())
    return ImportResult(model=folder / "model.onnx", format=name, sqnr_db=decibels)


def _versions() -> dict[str, str]:
    found = {}
    for name in _CONVERTERS:
        with suppress(PackageNotFoundError):
            found[name] = version(name)
    return found
