"""A config with its model normalised and its data opened: what every workflow starts from."""

import json
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from importlib.metadata import version
from pathlib import Path

import numpy as np

from npucore.building.fusion import resolve_fuse
from npucore.commands.import_model import imported
from npucore.config.rows.recipes import with_exact_overrides
from npucore.config.rows.resolve import InvalidRow, ResolvedRow, resolve_extensions, resolve_rows
from npucore.config.single import ConfigSource, LoadedConfig, load_config
from npucore.contracts.artifacts import Normalised
from npucore.contracts.errors import InputError
from npucore.contracts.operators import Geometry, Scene
from npucore.contracts.tensors import Sample, TensorSpec
from npucore.data.dataset import Dataset, open_dataset
from npucore.data.feed import Feed
from npucore.data.made_up import made_up_sample
from npucore.discovery.registry import code_digest
from npucore.graph.sessions import onnxruntime_version
from npucore.host.cache import Cache
from npucore.host.digests import digest, file_digest
from npucore.host.progress import Progress
from npucore.metrics.fidelity import SQNR_LIMIT_DB
from npucore.project.calibration import CachedCalibration
from npucore.runtime.workers.client import Workers
from npucore.vision.images import image_shape
from npucore.vision.pipeline import Pipeline, Stopwatch
from npucore.vision.results import Postprocessor

_RECORD = "normalised.json"
_WEIGHTS = "weights.json"


class Project:
    def __init__(
        self, loaded: LoadedConfig, scratch: Path, progress: Progress, workers: Workers
    ) -> None:
        self.workers = workers
        self.loaded = loaded
        self.config = loaded.config
        self.scratch = scratch
        self.progress = progress
        self._datasets: dict[str, Dataset] = {}
        self.extensions = resolve_extensions(loaded)
        jobs = resolve_rows(loaded, self.extensions.of_bundles)
        self.pipeline = self._parse_pipeline()
        self.cache = Cache()
        self.source, self.notes = self._as_onnx()
        self.model_digest = self._digest_model(next(iter(jobs), None))
        normalised, folder = self._normalise(jobs)
        self.is_runnable = normalised.is_runnable
        self.model = normalised.model.model_copy(update={"path": folder / "model.onnx"})
        self.reference = folder / "reference.onnx" if normalised.reference else self.source
        self.notes += normalised.notes
        self._check_pipeline()
        self.jobs = [self._with_nodes(job, normalised) for job in jobs]

    @cached_property
    def versions(self) -> dict[str, str]:
        return {
            "npucore": version("npucore"),
            "onnx": version("onnx"),
            "onnx-ir": version("onnx-ir"),
            "onnxruntime": onnxruntime_version(),
            "pillow": version("pillow"),
        }

    def dataset(self, key: str, inputs: Sequence[TensorSpec] | None = None) -> Dataset | None:
        """The config's `calibration` or `evaluation`, opened once."""
        spec = getattr(self.config, key)
        if spec is not None and key not in self._datasets:
            inputs = self.model.inputs if inputs is None else tuple(inputs)
            self._datasets[key] = open_dataset(
                spec,
                Feed(self.pipeline, inputs, inputs),
                key=f"{key}.",
                scratch=self.scratch,
            )
        return self._datasets.get(key)

    def calibration(self) -> Dataset | None:
        dataset = self.dataset("calibration")
        for job in self.jobs:
            if (
                not isinstance(job, ResolvedRow)
                or job.precompiled
                or not job.row.recipe.has_integers
            ):
                continue
            is_vendors = job.row.recipe.quantizer == "vendor"
            has_encodings = bool(job.row.recipe.encodings or self.model.imported)
            if dataset is None and (is_vendors or not has_encodings):
                raise self.loaded.fault(
                    f'calibration: row "{job.name}" is quantized, so this key is required. Add it.'
                )
            if dataset is not None and not is_vendors:
                self.require_runnable("calibration")
        return dataset

    def calibrating(self, dataset: Dataset | None) -> CachedCalibration | None:
        return CachedCalibration(dataset, self.cache, self.progress) if dataset else None

    def require_runnable(self, purpose: str) -> None:
        if not self.is_runnable:
            raise InputError(
                f"{self.config.model}: {purpose} runs the model on ONNX Runtime, which lacks your "
                "own operators. Define each as an ONNX function in the model, or only `build`, "
                "in float or with quantizer: vendor."
            )

    def _as_onnx(self) -> tuple[Path, list[str]]:
        config = self.config
        if (done := imported(config.model, config.shapes, self.extensions, self.cache)) is None:
            return config.model, []
        agreement = "exactly" if done.sqnr_db >= SQNR_LIMIT_DB else f"to {done.sqnr_db:.0f} dB"
        return done.model, [f"Imported from {done.format}, whose outputs it matches {agreement}."]

    def _parse_pipeline(self) -> Pipeline:
        try:
            return Pipeline.parse(dict(self.config), self.extensions.operators(), self.loaded.base)
        except InputError as error:
            raise self.loaded.fault(str(error)) from None

    def _check_pipeline(self) -> None:
        """Refuse what no image could pass, before any data is read."""
        size, shape = self.pipeline.sizes()[-1], None
        with suppress(ValueError, IndexError):
            shape = image_shape(self.model.inputs[0])
        if size and shape and size != shape[:2]:
            raise self.loaded.fault(
                f"preprocess: it ends at {list(size)}, but the model takes {list(shape[:2])}."
            )
        if not self.pipeline.postprocess or any(None in spec.shape for spec in self.model.outputs):
            return

        def try_on_zeros(_: Path) -> None:
            height, width, channels = shape or (1, 1, 1)
            scene = Scene(Geometry((height, width)), np.zeros((height, width, channels), np.uint8))
            outputs = {
                spec.name: np.zeros(spec.static_shape, spec.dtype) for spec in self.model.outputs
            }
            Postprocessor(self.pipeline, Stopwatch()).add(outputs, scene, is_last=True)

        try:  # Cached, since decoders need ONNX, which is slow to import.
            key = digest(self.model.digest, self.pipeline.dump(), code_digest("npucore"))
            self.cache.fetch("pipeline", key, try_on_zeros)
        except InputError as error:
            raise self.loaded.fault(str(error)) from None

    def _digest_model(self, first: ResolvedRow | InvalidRow | None) -> str:
        """The model file's own SHA-256, or a digest that covers its external weights too."""
        path = self.source

        def list_weights(folder: Path) -> None:
            if isinstance(
                first, ResolvedRow
            ):  # A new model: it will be checked, and then compiled.
                self.workers.prepare(first, 1 + first.needs_converter)
            from npucore.graph.files import weight_files

            (folder / _WEIGHTS).write_text(json.dumps(weight_files(path)))

        if not path.is_file():
            raise self.loaded.fault(f"model: {path} does not exist. Check the path.")
        own = file_digest(path)
        listing = self.cache.fetch("weights", digest(own, code_digest("npucore")), list_weights)
        weights = [path.parent / name for name in json.loads((listing.path / _WEIGHTS).read_text())]
        return digest(own, [f.is_file() and file_digest(f) for f in weights]) if weights else own

    def _normalise(self, jobs: Sequence[ResolvedRow | InvalidRow]) -> tuple[Normalised, Path]:
        rules = (job.plugins.backend.rules(job.row) for job in jobs if isinstance(job, ResolvedRow))
        custom_ops = sorted({op for target in rules for op in target.custom_ops})

        def produce(folder: Path) -> None:
            from npucore.graph.normalise import normalise

            with self.progress.step("Normalising the model"):
                normalised = normalise(
                    self.source,
                    self.config.shapes,
                    self._probe,
                    folder,
                    custom_ops,
                    self.extensions.passes(),
                )
            (folder / _RECORD).write_text(normalised.model_dump_json(), encoding="utf-8")

        key = digest(
            self.model_digest,
            self.config.shapes,
            custom_ops,
            code_digest("npucore"),
            self.versions,
            self.extensions.digest,
        )
        folder = self.cache.fetch("model", key, produce).path
        return Normalised.model_validate_json((folder / _RECORD).read_bytes()), folder

    def _probe(self, inputs: Sequence[TensorSpec]) -> Sample:
        """A real sample if there is one, since made-up indices and masks can fail a sound model."""
        for key in ("calibration", "evaluation"):
            spec = getattr(self.config, key)
            # `check` is for before the data exists. Other workflows report a missing path later.
            if (
                spec
                and (not spec.path or spec.path.exists())
                and (data := self.dataset(key, inputs))
            ):
                return next(iter(data))
        return made_up_sample(inputs)

    def _with_nodes(
        self, job: ResolvedRow | InvalidRow, normalised: Normalised
    ) -> ResolvedRow | InvalidRow:
        if isinstance(job, InvalidRow):
            return job
        nodes = normalised.absorbed | {name: name for name in self.model.nodes}
        try:
            recipe = with_exact_overrides(job.row.recipe, nodes)
            fuse = resolve_fuse(job, self.pipeline, self.model.inputs)
        except InputError as error:
            raise self.loaded.fault(str(error)) from None
        cuts = tuple(normalised.absorbed.get(cut, cut) for cut in job.cuts)
        return replace(job, row=replace(job.row, recipe=recipe), cuts=cuts, fuse=fuse)


@contextmanager
def open_project(config: ConfigSource | LoadedConfig, *, progress: bool) -> Iterator[Project]:
    loaded = config if isinstance(config, LoadedConfig) else load_config(config)
    with (
        tempfile.TemporaryDirectory(prefix="npucore-") as scratch,
        closing(Workers(Path(scratch))) as workers,
        Progress(progress) as bars,
    ):
        yield Project(loaded, Path(scratch), bars, workers)
