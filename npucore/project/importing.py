"""This module imports another framework's model as ONNX, through the cache."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from npucore.config import DEFAULT_TIMEOUT_S
from npucore.config.rows.extensions import Extensions
from npucore.contracts.errors import BackendError, InputError, UnavailableError
from npucore.contracts.results import ImportResult
from npucore.discovery.registry import code_digest
from npucore.host.cache import Cache
from npucore.host.digests import digest, file_digest, index_folder
from npucore.host.proxy import open_server

_CONVERTER_PACKAGES = ("torch", "onnxscript", "tf2onnx", "keras")


def import_to_cache(
    path: Path, shapes: Mapping[str, Sequence[int]], extensions: Extensions, cache: Cache
) -> ImportResult | None:
    """Return the model as ONNX in the cache, or None if no importer takes this kind of file."""
    importers = extensions.importers()
    name = next((name for name in importers if importers[name].takes(path)), None)
    if name is None:
        return None
    if not path.exists():
        raise InputError(f"{path} does not exist. Check the path.")

    def convert(folder: Path) -> float:
        from npucore.project.import_server import ImportServer

        with open_server(ImportServer, DEFAULT_TIMEOUT_S) as server:
            try:
                return server.convert(
                    importer=name,
                    extensions=extensions.options,
                    path=path.absolute(),
                    shapes=shapes,
                    onnx=folder / "model.onnx",
                )
            except UnavailableError as error:
                raise InputError(f"{path}: {error}") from error
            except BackendError as error:
                raise InputError(f"{path}: {name} import failed: {error}") from error

    code = code_digest("npucore")
    key = digest(_content_digest(path), name, shapes, _versions(), code, extensions.digest)
    decibels, folder = cache.fetch_value("import", key, float, convert)
    return ImportResult(model=folder / "model.onnx", format=name, sqnr_db=decibels)


def _content_digest(path: Path) -> str:
    if path.name == "saved_model.pb":
        path = path.parent
    if path.is_dir():
        return digest({name: entry.sha256 for name, entry in index_folder(path).items()})
    return file_digest(path)


def _versions() -> dict[str, str]:
    found = {}
    for name in _CONVERTER_PACKAGES:
        with suppress(PackageNotFoundError):
            found[name] = version(name)
    return found
