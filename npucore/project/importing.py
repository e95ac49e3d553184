"""Import another framework's model as ONNX, through the cache."""

import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import TypeAlias

import numpy as np

from npucore.config import DEFAULT_TIMEOUT_S
from npucore.config.rows.extensions import Extensions
from npucore.contracts.errors import BackendError, InputError, UnavailableError
from npucore.contracts.tensors import Sample, TensorSpec
from npucore.host.cache import Cache
from npucore.host.proxy import open_server
from npucore.host.tensor_files import write_arrays
from npucore.results.files import ImportResult

SampleSource: TypeAlias = Callable[[Sequence[TensorSpec]], list[Sample]]
"""A function from a model's inputs to a few of the user's samples."""

_CONVERTER_PACKAGES = ("torch", "onnxscript", "tf2onnx", "keras", "timm", "transformers")


def import_to_cache(
    path: Path,
    shapes: Mapping[str, Sequence[int]],
    extensions: Extensions,
    cache: Cache,
    samples: SampleSource | None = None,
    progress: AbstractContextManager[object] = nullcontext(),  # noqa: B008
) -> ImportResult | None:
    """Return the model as ONNX in the cache, or None if no importer takes this kind of file.

    It is checked on the `samples`, if there are any that fit, and else on seeded noise.
    """
    importers = extensions.importers()
    name = next((name for name in importers if importers[name].takes(path)), None)
    if name is None:
        return None
    if not path.exists():
        raise InputError(f"{path} does not exist. Check the path.")
    content = path.parent if path.name == "saved_model.pb" else path
    inputs = content, name, shapes, extensions, _versions(), samples is None
    services = {"path": path, "samples": samples, "progress": progress}
    decibels, entry = cache.step("import", _convert, *inputs, **services)
    return ImportResult(model=entry.path / "model.onnx", format=name, sqnr_db=decibels)


def _convert(
    folder: Path,
    content: Path,
    importer: str,
    shapes: Mapping[str, Sequence[int]],
    extensions: Extensions,
    versions: Mapping[str, str],
    is_on_noise: bool,
    *,
    path: Path,
    samples: SampleSource | None,
    progress: AbstractContextManager[object],
) -> float:
    from npucore.project.import_server import ImportServer

    with progress, open_server(ImportServer, DEFAULT_TIMEOUT_S) as server:
        try:
            specs = server.convert(
                importer=importer,
                extensions=extensions.options,
                path=path.absolute(),
                shapes=shapes,
                onnx=folder / "model.onnx",
            )
            with tempfile.TemporaryDirectory() as scratch:
                chosen = (samples(specs) if samples else []) or [_noise(specs)]
                files = [Path(scratch, f"{at}.npz") for at in range(len(chosen))]
                for file, sample in zip(files, chosen, strict=True):
                    write_arrays(file, sample)
                return server.check(samples=files)
        except UnavailableError as error:
            raise InputError(f"{path}: {error}") from error
        except BackendError as error:
            raise InputError(f"{path}: {importer} import failed: {error}") from error


def _noise(specs: Sequence[TensorSpec]) -> Sample:
    random = np.random.default_rng(0)
    return {
        spec.name: np.asarray(
            random.random(spec.static_shape) * (128 if "int8" in spec.dtype else 2), spec.dtype
        )
        for spec in specs
    }


def _versions() -> dict[str, str]:
    found = {}
    for name in _CONVERTER_PACKAGES:
        with suppress(PackageNotFoundError):
            found[name] = version(name)
    return found
