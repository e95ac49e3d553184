"""A row's finished outputs in the cache, each under a digest of its inputs."""

import shutil
import zipfile
from pathlib import Path

from npucore.contracts.tensors import Sample
from npucore.host.files import replacing
from npucore.host.tensor_files import read_arrays, write_arrays


class KeptOutputs:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def read(self, name: str) -> Sample | None:
        try:
            return read_arrays(self._folder / f"{name}.npz")
        except (OSError, ValueError, EOFError, zipfile.BadZipFile):  # Absent, or a bad checksum.
            return None

    def write(self, name: str, outputs: Sample) -> None:
        self._folder.mkdir(exist_ok=True)
        with replacing(self._folder / f"{name}.npz") as file:
            write_arrays(file, outputs)

    def drop(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)
