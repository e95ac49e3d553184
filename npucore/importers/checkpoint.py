"""Read the weights of a Hugging Face folder, one tensor at a time."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401  NumPy knows bfloat16 only once this is imported.
import numpy as np
from safetensors import SafetensorError, safe_open

from npucore.contracts.errors import InputError, listed
from npucore.contracts.tensors import Array
from npucore.importers.foreign_json import Foreign, read_json

_FLOAT_TYPES = {"F32", "F16", "BF16"}


class _Index(Foreign):
    weight_map: dict[str, str]


def weight_files(folder: Path, stem: str = "model") -> list[Path]:
    """Return the files that hold the weights. Raise InputError if any is missing."""
    # diffusers marks a copy in half precision in the file's name.
    forms = (
        ".safetensors",
        ".safetensors.index.json",
        ".fp16.safetensors",
        ".safetensors.index.fp16.json",
    )
    found = next((form for form in forms if (folder / f"{stem}{form}").exists()), forms[0])
    names = [f"{stem}{found}"]
    if found.endswith(".json"):
        names = sorted(set(read_json(folder / names[0], _Index).weight_map.values()))
    missing = [name for name in names if not (folder / name).is_file()]
    if missing:
        raise InputError(
            f"{folder}: {listed(missing)} is missing. Download the weights as safetensors; "
            "pickled .bin files and GGUF files are not read."
        )
    return [folder / name for name in names]


class Checkpoint:
    """Knows each tensor's file and shape, and which tensors were asked for."""

    def __init__(self, files: Sequence[Path]) -> None:
        self._folder = files[0].parent
        self._files: dict[str, Path] = {}
        self._shapes: dict[str, tuple[int, ...]] = {}
        self._expected: set[str] = set()
        for path in files:
            with _opened(path) as file:
                for name in file.keys():  # noqa: SIM118  It is no mapping.
                    tensor = file.get_slice(name)
                    if tensor.get_dtype() not in _FLOAT_TYPES and not name.endswith(
                        ".position_ids"
                    ):
                        raise InputError(
                            f'{path}: "{name}" is {tensor.get_dtype()}. Give the float model.'
                        )
                    self._files[name], self._shapes[name] = path, tuple(tensor.get_shape())

    def __contains__(self, name: str) -> bool:
        return name in self._files

    def expect(self, name: str, *shape: int) -> None:
        """Raise InputError unless there is a tensor of this name and shape."""
        if self._shapes.get(name) != shape:
            found = list(self._shapes[name]) if name in self else "missing"
            raise InputError(
                f'{self._folder}: config.json calls for "{name}" as {list(shape)}, but it is '
                f"{found}. Take the config and the weights from the same model."
            )
        self._expected.add(name)

    def require_all_expected(self, is_unused: Callable[[str], bool]) -> None:
        """Raise InputError if there are other weights, without which the result would be wrong."""
        spare = [n for n in self._files if n not in self._expected and not is_unused(n)]
        if spare:
            raise InputError(
                f"{self._folder}: config.json has no use for the weights {listed(spare)}. "
                "Take the config and the weights from the same model, and merge any adapter first."
            )

    def stored(self, name: str) -> Array:
        """Return a tensor in the type that its file has."""
        with _opened(self._files[name]) as file:
            tensor: Array = file.get_tensor(name)
        return tensor

    def read(self, name: str) -> Array:
        """Return a tensor as float32."""
        tensor = self.stored(name).astype(np.float32, copy=False)
        if not np.isfinite(tensor).all():
            raise InputError(f'{self._files[name]}: "{name}" holds NaN or infinity. Save it again.')
        return tensor


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        with safe_open(path, framework="numpy") as file:
            yield file
    except (SafetensorError, OSError) as error:
        raise InputError(
            f"{path}: not a safetensors file, or cut short ({error}). Download it again, or run "
            "`git lfs pull`."
        ) from error
