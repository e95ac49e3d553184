"""Implement `npucore.record`."""

import re
import shutil
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from npucore.applications.entries import NamedModel, models_of
from npucore.applications.open import Application, load, open_each
from npucore.applications.scoring import listed_cases
from npucore.config.loading import ConfigSource, load_config
from npucore.contracts.errors import InputError
from npucore.contracts.tensors import Sample
from npucore.domains.folders import SAMPLE_SUFFIXES
from npucore.host.digests import sample_digest
from npucore.host.files import partial_beside
from npucore.host.progress import Progress
from npucore.host.tensor_files import is_our_archive, write_arrays
from npucore.runtime.loaded_bundle import LoadedBundle

_FILE = re.compile(r"call-\d{6,}\.npz")


def record(
    config: ConfigSource, application: Application, cases: Iterable[Any], *, progress: bool = False
) -> dict[str, int]:
    """Run the application in float, and keep each model's inputs as its calibration set.

    They replace an earlier recording in `<calibration>/<name>/`. Return the count for each model.
    The steps between two resets of a model with state count as one sequence.
    """
    file = load_config(config)
    entries, cases = models_of(file, progress), listed_cases(cases)
    folders = {name: loaded.recording for name, loaded in file.models.items() if loaded.recording}
    if not folders:
        raise InputError(f"{file.title}: set calibration to a folder of its own to record into.")
    with ExitStack() as cleanup:
        recorders = {name: _Recorder(folder, cleanup) for name, folder in folders.items()}

        def opener(entry: NamedModel) -> LoadedBundle:
            recorder = recorders.get(entry.name)
            return entry.in_float(recorder.add) if recorder else load(entry)

        with open_each(entries, opener) as models, Progress(progress) as bars:
            for case in bars.track("Recording", cases, len(cases)):
                application(models, case)
        return {name: recorder.finish() for name, recorder in recorders.items()}


class _Recorder:
    """Saves one model's inputs. An earlier recording stays until this one is whole."""

    def __init__(self, folder: Path, cleanup: ExitStack) -> None:
        self._folder = folder
        self._partial = partial_beside(folder)
        self._seen: set[str] = set()
        self._earlier()
        self._partial.mkdir(parents=True)
        cleanup.callback(shutil.rmtree, self._partial, ignore_errors=True)

    def add(self, inputs: Sample) -> None:
        """Save the inputs, unless they repeat earlier ones, as an empty negative prompt does."""
        content = sample_digest(inputs)
        if content not in self._seen:
            write_arrays(self._partial / f"call-{len(self._seen):06}.npz", inputs)
            self._seen.add(content)

    def finish(self) -> int:
        for file in self._earlier():
            file.unlink()
        if self._seen:
            self._folder.mkdir(exist_ok=True)
            for file in self._partial.iterdir():
                file.rename(self._folder / file.name)
        return len(self._seen)

    def _earlier(self) -> list[Path]:
        """Return the files of an earlier recording. Raise InputError if one is the user's."""
        found = list(self._folder.iterdir()) if self._folder.exists() else []
        found = [f for f in found if f.suffix.lower() in SAMPLE_SUFFIXES and f.name[0] != "."]
        for file in found:
            if not (_FILE.fullmatch(file.name) and is_our_archive(file)):
                raise InputError(f"{file}: npucore did not record this. Move it out of the folder.")
        return found
