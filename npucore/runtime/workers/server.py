"""What a worker runs: one row's stages, rebuilt from their names."""

from pathlib import Path
from typing import Any

from npucore.config.rows.plugins import Plugins
from npucore.contracts.artifacts import (
    Compiled,
    ExecutedOn,
    Execution,
    Latency,
    Model,
    Profile,
    Quantized,
    Review,
)
from npucore.contracts.backend import Row
from npucore.contracts.bundle import MANIFEST, Bundle, Manifest
from npucore.contracts.errors import BackendError
from npucore.contracts.recipe import Recipe
from npucore.contracts.results import Inspection
from npucore.contracts.stages import Adopter, CostEstimator, Profiler, Session
from npucore.contracts.tensors import TensorSpec
from npucore.host.tensor_files import read_arrays, write_arrays
from npucore.runtime.sessions import open_session


class StageServer:
    _plugins: Plugins
    _row: Row[Any]
    _session: Session

    def start(
        self,
        backend: str,
        extensions: dict[str, Any],
        target: str | None,
        options: dict[str, Any],
        recipe: dict[str, Any],
        execute_on: ExecutedOn | None,
    ) -> None:
        self._plugins = Plugins(backend, extensions)
        self._row = Row(
            backend=backend,
            target=target,
            options=self._plugins.backend.options.model_validate(options),
            recipe=Recipe.model_validate(recipe),
            execute_on=execute_on,
        )

    def convert(self, model: object, folder: str) -> Model:
        return self._plugins.converter(self._row).convert(Model.model_validate(model), Path(folder))

    def check(self, quantized: object) -> Review:
        return self._plugins.converter(self._row).check(Quantized.model_validate(quantized))

    def compile(self, quantized: object, folder: str) -> Compiled:
        compiler = self._plugins.compiler(self._row)
        return compiler.compile(Quantized.model_validate(quantized), Path(folder))

    def estimate(self, quantized: object) -> Latency | None:
        compiler = self._plugins.compiler(self._row)
        if not isinstance(compiler, CostEstimator):
            return None
        return compiler.estimate(Quantized.model_validate(quantized))

    def adopt(
        self, file: str, inputs: list[object], outputs: list[object], folder: str
    ) -> Compiled:
        compiler = self._plugins.compiler(self._row)
        if not isinstance(compiler, Adopter):
            raise BackendError(f"{self._row.backend} takes no precompiled file. Remove that key.")
        specs = [[TensorSpec.model_validate(spec) for spec in side] for side in (inputs, outputs)]
        return compiler.adopt(Path(file), specs[0], specs[1], Path(folder))

    def open(self, path: str) -> Execution:
        bundle = Bundle(Path(path), Manifest.read(Path(path, MANIFEST)))
        self._session = open_session(self._plugins.runtime(self._row), bundle)
        return self._session.describe()

    def run(self, files: list[str]) -> int:
        """Replace each file of inputs by its outputs. Returns how many came back."""
        results = self._session.run([read_arrays(Path(file)) for file in files])
        for file, outputs in zip(files, results, strict=False):
            write_arrays(Path(file), outputs)
        return len(results)

    def time(self, file: str, runs: int) -> list[float]:
        return [float(taken) for taken in self._session.time(read_arrays(Path(file)), runs)]

    def profile(self, file: str, warmup: int, runs: int) -> Profile | None:
        if not isinstance(self._session, Profiler):
            return None
        return self._session.profile(read_arrays(Path(file)), warmup, runs)

    def close(self) -> None:
        self._session.close()

    def inspect(self, backend: str, path: str) -> Inspection | None:
        return Plugins(backend).inspect(Path(path))
