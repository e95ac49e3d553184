"""Read the tensors that `torch.save` wrote, without torch and without running the file's code."""

import pickle
import zipfile
from collections import OrderedDict
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np

from npucore.contracts.errors import InputError
from npucore.contracts.tensors import Array

_STORAGES = {
    "FloatStorage": np.float32,
    "HalfStorage": np.float16,
    "BFloat16Storage": ml_dtypes.bfloat16,
}


class TorchWeights:
    """The tensors of a state dict, which may stand under the key "state_dict"."""

    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            with zipfile.ZipFile(path) as archive:
                saved = _Unpickler(archive).load()
            self._tensors: dict[str, Array] = dict(saved.get("state_dict", saved))
        except Exception as error:  # A damaged pickle can raise anything.
            raise InputError(f"{path}: not a state dict ({error}). Download it again.") from error

    def expect(self, name: str, *shape: int) -> None:
        """Raise InputError unless there is a tensor of this name and shape."""
        if self.read(name).shape != shape:
            raise InputError(f'{self._path}: "{name}" is not {list(shape)}. Download it again.')

    def read(self, name: str) -> Array:
        """Return a tensor as float32."""
        if not isinstance(self._tensors.get(name), np.ndarray):
            raise InputError(f'{self._path}: has no tensor "{name}". Download it again.')
        return self._tensors[name].astype(np.float32)


class _Unpickler(pickle.Unpickler):
    def __init__(self, archive: zipfile.ZipFile) -> None:
        (index,) = (name for name in archive.namelist() if name.endswith("/data.pkl"))
        super().__init__(archive.open(index))
        self._archive, self._root = archive, index.removesuffix(".pkl")

    def find_class(self, module: str, name: str) -> Any:
        known = {"OrderedDict": OrderedDict, "_rebuild_tensor_v2": _tensor, **_STORAGES}
        if name not in known:
            raise pickle.UnpicklingError(f"it holds a {module}.{name}")
        return known[name]

    def persistent_load(self, storage: Any) -> Array:
        _, dtype, key, *_ = storage
        return np.frombuffer(self._archive.read(f"{self._root}/{key}"), dtype)


def _tensor(
    storage: Array, offset: int, shape: tuple[int, ...], strides: tuple[int, ...], *_: object
) -> Array:
    places = sum(
        axis * step for axis, step in zip(np.indices(shape, sparse=True), strides, strict=True)
    )
    return np.asarray(storage[offset + places])
