"""This module opens a config. Every command that takes one starts from the `Project` here."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Literal

from npucore.config.rows.fuse import resolve_fuse
from npucore.config.rows.recipes import with_exact_overrides
from npucore.config.rows.resolve import resolve_extensions, resolve_rows
from npucore.config.rows.row import ResolvedRow
from npucore.config.single import ConfigSource, Gates, LoadedConfig, load_config
from npucore.contracts.artifacts import Normalised
from npucore.contracts.errors import InputError, listed
from npucore.contracts.tensors import Sample, TensorSpec
from npucore.data.dataset import Dataset, open_dataset
from npucore.data.feed import Feed
from npucore.data.synthetic import synthetic_sample
from npucore.discovery.registry import code_digest
from npucore.graph.sessions import cpu_session, infer, onnxruntime_version
from npucore.host.cache import Cache
from npucore.host.digests import digest, file_digest
from npucore.host.progress import Progress
from npucore.latency.choosing import Forecaster
from npucore.latency.refining import Measurement
from npucore.metrics import GOOD_SQNR_DB
from npucore.metrics.fidelity import SQNR_LIMIT_DB
from npucore.project.calibration import CachedCalibration
from npucore.project.importing import import_to_cache
from npucore.project.measurements import measured_targets, read_measurements
from npucore.project.pipeline_check import require_pipeline_fits
from npucore.runtime.workers.client import Workers
from npucore.vision.pipeline import Pipeline

_DataKey = Literal["calibration", "evaluation"]
_LEAST_SAMPLES_TO_SPLIT = 3


class Project:
    """A project is a config with its rows resolved, its model normalised and its data opened."""

    def __init__(
        self, loaded: LoadedConfig, scratch: Path, progress: Progress, workers: Workers
    ) -> None:
        self.loaded = loaded
        self.config = loaded.config
        self.scratch = scratch
        self.progress = progress
        self.workers = workers
        self.notes: list[str] = []
        self._datasets: dict[_DataKey, Dataset] = {}
        self._measurements: dict[tuple[str, str | None], list[Measurement]] = {}

        self.extensions = resolve_extensions(loaded)
        self.rows = resolve_rows(loaded, self.extensions.needed_by_bundles)
        with loaded.named_in_errors():
            operators = self.extensions.operators()
            self.pipeline = Pipeline.parse(dict(self.config), operators, loaded.base)
        self.cache = Cache()

        source = self._as_onnx()
        self.model_digest = self._digest_model(source)
        normalised, folder = self._normalise(source)
        self.notes += normalised.notes
        self.is_runnable = normalised.is_runnable
        self.rewrites = normalised.rewrites
        self.output_kinds = normalised.output_kinds
        self.model = normalised.model.model_copy(update={"path": folder / "model.onnx"})
        self.reference_path = folder / "reference.onnx" if normalised.reference else source

        with loaded.named_in_errors():
            require_pipeline_fits(self.pipeline, self.model, self.cache)
            self.rows = [
                self._bound_to_model(row, normalised) if isinstance(row, ResolvedRow) else row
                for row in self.rows
            ]
        if self.config.measurements is not None:
            self._check_measurements(self.config.measurements)

    @property
    def valid_rows(self) -> list[ResolvedRow]:
        """Return the rows whose plugins loaded."""
        return [row for row in self.rows if isinstance(row, ResolvedRow)]

    @cached_property
    def versions(self) -> dict[str, str]:
        """Return the version of each library that shapes a bundle."""
        return {
            "npucore": version("npucore"),
            "onnx": version("onnx"),
            "onnx-ir": version("onnx-ir"),
            "onnxruntime": onnxruntime_version(),
            "pillow": version("pillow"),
        }

    def gates_of(self, row: ResolvedRow) -> Gates:
        """Return the config's gates. An `auto` row always has one on its accuracy."""
        gates = self.config.gates
        if row.is_auto and not gates.limits_accuracy:
            return gates.model_copy(update={"min_sqnr_db": GOOD_SQNR_DB})
        return gates

    def forecaster(self, row: ResolvedRow) -> Forecaster:
        """Return what gives the row a latency without a device."""
        predictor, table = row.predictor, self.config.measurements
        if predictor is None or table is None:
            return Forecaster(predictor, row.target)
        key = row.backend, row.target
        if key not in self._measurements:
            self._measurements[key] = read_measurements(
                table, row, predictor, self._normalised_path
            )
        return Forecaster(predictor, row.target, self._measurements[key])

    def _normalised_path(self, model: Path | None) -> Path:
        """Return the normalised form of another model, or of the config's own."""
        if model is None or model.resolve() == self.config.model.resolve():
            return self.model.path
        config = {"model": model.absolute(), "backends": "ort"}
        with open_project(config, progress=False) as other:
            return other.model.path

    def _check_measurements(self, table: Path) -> None:
        """Read the table before any work starts, and note the lines that no row can use."""
        rows = [row for row in self.valid_rows if self.forecaster(row).predictor is not None]
        unused = measured_targets(table) - {str(row.target).casefold() for row in rows}
        if unused:
            self.notes.append(f"No row's prediction uses the timings on {listed(sorted(unused))}.")

    def calibration(self) -> CachedCalibration | None:
        """Return the samples that calibrate. Raise InputError if a row needs some and has none."""
        dataset = self._calibration_and_held_out[0]
        for row in self.valid_rows:
            if row.precompiled or not row.recipe.has_integers:
                continue
            by_vendor = row.recipe.quantizer == "vendor"
            has_encodings = bool(row.recipe.encodings or self.model.imported)
            if dataset is None and (by_vendor or not has_encodings):
                raise self.loaded.fault(
                    f'calibration: row "{row.name}" is quantized, so this key is required. Add it.'
                )
            if dataset is not None and not by_vendor:
                self.require_runnable("calibration")
        return None if dataset is None else CachedCalibration(dataset, self.cache, self.progress)

    def evaluation(self) -> Dataset:
        """Return the samples that score the rows. Raise InputError if there are none."""
        calibration, held_out = self._calibration_and_held_out
        dataset = held_out or self._dataset("evaluation")
        if dataset is not None:
            return dataset
        if calibration is None:
            raise self.loaded.fault("evaluation: there is no data to compare on. Add this key.")
        return calibration.hold_out()[1]  # It raises, as there are too few samples to split.

    def reference_model(self) -> Callable[[Sample], Sample]:
        """Return a function that runs the user's own float model on ONNX Runtime's CPU."""
        session = cpu_session(self.reference_path)
        return lambda sample: infer(session, sample)

    def require_runnable(self, purpose: str) -> None:
        """Raise InputError if the model has custom operators that ONNX Runtime cannot compute."""
        if not self.is_runnable:
            raise InputError(
                f"{self.config.model}: {purpose} runs the model on ONNX Runtime, which lacks your "
                "own operators. Define each as an ONNX function in the model, or only `build`, "
                "in float or with quantizer: vendor."
            )

    @cached_property
    def _calibration_and_held_out(self) -> tuple[Dataset | None, Dataset | None]:
        """Split the data here alone, so that `build` ships the very model that was measured."""
        dataset = self._dataset("calibration")
        # An entry of `models` is scored through its application, and not on samples.
        needs_no_split = self.config.evaluation is not None or self.loaded.is_model_entry
        if dataset is None or needs_no_split or len(dataset) < _LEAST_SAMPLES_TO_SPLIT:
            return dataset, None
        calibration, held_out = dataset.hold_out()
        self.notes.append(
            f"No evaluation data is set, so {len(held_out)} calibration samples were held out, "
            f"and {len(calibration)} calibrate."
        )
        return calibration, held_out

    def _dataset(self, key: _DataKey, inputs: Sequence[TensorSpec] | None = None) -> Dataset | None:
        """Open a set once only, since an iterable from Python cannot be read again."""
        spec = getattr(self.config, key)
        if spec is not None and key not in self._datasets:
            inputs = self.model.inputs if inputs is None else tuple(inputs)
            feed = Feed(self.pipeline, inputs, inputs)
            self._datasets[key] = open_dataset(spec, feed, key=f"{key}.", scratch=self.scratch)
        return self._datasets.get(key)

    def _as_onnx(self) -> Path:
        config = self.config
        imported = import_to_cache(config.model, config.shapes, self.extensions, self.cache)
        if imported is None:
            return config.model
        decibels = imported.sqnr_db
        agreement = "exactly" if decibels >= SQNR_LIMIT_DB else f"to {decibels:.0f} dB"
        self.notes.append(f"Imported from {imported.format}, whose outputs it matches {agreement}.")
        return imported.model

    def _digest_model(self, path: Path) -> str:
        """Return the model file's SHA-256, or a digest that covers its external weights too."""

        def list_weight_files(folder: Path) -> list[str]:
            # The model is new, so the first row will need workers. They start while ONNX loads.
            for row in self.valid_rows[:1]:
                self.workers.start_ahead(row, 2 if row.needs_converter else 1)
            from npucore.graph.files import weight_files

            return weight_files(path)

        if not path.is_file():
            raise self.loaded.fault(f"model: {path} does not exist. Check the path.")
        sha256 = file_digest(path)
        key = digest(sha256, code_digest("npucore"))
        names, _ = self.cache.fetch_value("weights", key, list[str], list_weight_files)
        weights = [path.parent / name for name in names]
        if not weights:
            return sha256
        return digest(sha256, [file_digest(file) if file.is_file() else False for file in weights])

    def _normalise(self, source: Path) -> tuple[Normalised, Path]:
        has_encodings = any(row.recipe.encodings for row in self.valid_rows)
        edits = self.config.shapes, self.config.constants, self.config.outputs, has_encodings
        custom_ops = sorted({op for row in self.valid_rows for op in row.rules.custom_ops})

        def compute(folder: Path) -> Normalised:
            from npucore.graph.edits import Edits
            from npucore.graph.normalise import normalise

            with self.progress.step("Normalising the model"):
                passes = self.extensions.passes()
                return normalise(source, Edits(*edits), self.probe, folder, custom_ops, passes)

        code = [code_digest("npucore"), self.versions, self.extensions.digest]
        key = digest(self.model_digest, edits, custom_ops, code)
        return self.cache.fetch_value("model", key, Normalised, compute)

    def probe(self, inputs: Sequence[TensorSpec]) -> Sample:
        """Return one sample, a real one if any: random indices and masks can fail a sound model."""
        for key in ("calibration", "evaluation"):
            spec = getattr(self.config, key)
            # `check` works before the data exists. Other commands report a missing path later.
            is_missing = spec is not None and spec.path is not None and not spec.path.exists()
            dataset = None if is_missing else self._dataset(key, inputs)
            if dataset is not None:
                return next(iter(dataset))
        return synthetic_sample(inputs)

    def _bound_to_model(self, row: ResolvedRow, normalised: Normalised) -> ResolvedRow:
        """Resolve the row's overrides, cuts and fused steps against the normalised model."""
        owners = normalised.absorbed | {name: name for name in self.model.nodes}
        nodes = {name: (owner,) for name, owner in owners.items()} | normalised.expanded
        row = replace(
            row,
            recipe=with_exact_overrides(row.recipe, nodes),
            cuts=tuple(normalised.absorbed.get(cut, cut) for cut in row.cuts),
            cpu_until=tuple(normalised.absorbed.get(end, end) for end in row.cpu_until),
        )
        return replace(row, fuse=resolve_fuse(row, self.pipeline, self.model.inputs))


@contextmanager
def open_project(
    config: ConfigSource | LoadedConfig, *, progress: bool, workers_type: type[Workers] = Workers
) -> Iterator[Project]:
    """Yield the opened config, and remove its scratch files and spare workers afterwards."""
    loaded = config if isinstance(config, LoadedConfig) else load_config(config)
    with (
        tempfile.TemporaryDirectory(prefix="npucore-") as scratch,
        closing(workers_type(Path(scratch))) as workers,
        Progress(progress) as bars,
    ):
        yield Project(loaded, Path(scratch), bars, workers)
