"""The evaluation set, its labels, and what the user's own float model makes of it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, partial
from pathlib import Path

from npucore.contracts.errors import InputError
from npucore.contracts.results import Reference
from npucore.contracts.tensors import Sample
from npucore.data.box_labels import find_masks, read_box_labels
from npucore.data.dataset import Dataset
from npucore.data.labels import has_class_folders, read_labels
from npucore.evaluation.tasks import Classification, Detection, Segmentation, Task
from npucore.graph.sessions import cpu_session, infer
from npucore.host.digests import digest, file_digest
from npucore.host.machine import cpu_name
from npucore.host.tensor_files import read_arrays, write_arrays
from npucore.metrics import TASK_METRICS
from npucore.metrics.classification import class_scores
from npucore.project.project import Project
from npucore.runtime.streaming import stream
from npucore.vision.pipeline import Stopwatch


def split_data(project: Project) -> tuple[Dataset | None, Dataset]:
    """The calibration and evaluation sets. Without the second, part of the first is held out."""
    calibration = project.calibration()
    if evaluation := project.dataset("evaluation"):
        return calibration, evaluation
    if calibration is None:
        raise project.loaded.fault("evaluation: there is no data to compare on. Add this key.")
    calibration, evaluation = calibration.hold_out()
    project.notes.append(
        f"No evaluation data is set, so {len(evaluation)} calibration samples were held out, "
        f"and {len(calibration)} calibrate."
    )
    return calibration, evaluation


class ReferenceData:
    """What rows are scored against. The reference's outputs wait on disk."""

    def __init__(self, project: Project, dataset: Dataset) -> None:
        self._project = project
        self.dataset = dataset
        self.new_metrics = project.extensions.new_metrics
        self.classes: tuple[str, Sequence[int] | None] | None = None
        """For a classifier: the output that holds its scores, and the labels if there are any."""
        self.new_task = self._choose_task()

    @cached_property
    def digest(self) -> str:
        """Of the samples, the labels, and the metrics that are asked for."""
        config = self._project.config
        spec = config.evaluation or config.calibration
        path = spec.labels if spec else None
        files = [] if path is None else sorted(path.rglob("*.png")) if path.is_dir() else [path]
        labels = [file_digest(file) for file in files], self.classes
        return digest(
            self.dataset.digest,
            self._project.extensions.digest,
            labels,
            config.metrics,
            sorted(config.gates.max_drop),
        )

    def run_reference(self) -> Reference:
        project, task = self._project, self.new_task()
        session = cpu_session(project.reference)
        position = tile = 0

        def run(samples: Iterable[Sample]) -> Iterator[Sample]:
            for sample in samples:
                try:
                    yield infer(session, sample)
                except Exception as error:
                    where = self.dataset.source.where(self.dataset.indices[position])
                    raise InputError(f"{where}: the model fails on this sample: {error}") from error

        pieces = self.dataset.prepare(track=partial(project.progress.track, "Reference"))
        for done in stream(pieces, run, project.pipeline, Stopwatch()):
            write_arrays(self._file(position, tile), done.outputs)
            tile += 1
            if done.results is not None:
                judged = done.results if project.pipeline.detects else done.outputs
                if project.pipeline.detects:
                    write_arrays(self._file(position, "judged"), judged)
                if task is not None:
                    task.add(position, done.piece, judged, judged)
                position, tile = position + 1, 0
        return Reference(
            model=project.config.model.name,
            model_sha256=project.model_digest,
            executor=f"ONNX Runtime {project.versions['onnxruntime']} on {cpu_name()}",
            samples=len(self.dataset),
            data_sha256=self.dataset.digest,
            metrics={name: drop.reference for name, drop in task.results()[1].items()}
            if task
            else {},
        )

    def outputs(self, position: int, tile: int) -> Sample:
        return read_arrays(self._file(position, tile))

    def judged(self, position: int) -> Sample:
        """What the task looks at: detections, or else the model's own outputs."""
        return read_arrays(self._file(position, "judged" if self._project.pipeline.detects else 0))

    def _file(self, position: int, part: object) -> Path:
        return self._project.scratch / f"reference-{position}-{part}.npz"

    def _choose_task(self) -> Callable[[], Task | None]:
        project, dataset = self._project, self.dataset
        config, outputs = project.config, project.model.outputs
        spec = config.evaluation or config.calibration
        assert spec is not None
        wanted = sorted(TASK_METRICS.keys() & {*config.metrics, *config.gates.max_drop})
        scores, shape = class_scores(outputs), outputs[0].shape
        task = "classification" if scores else None
        if project.pipeline.detects:
            task = "detection"
        elif "miou" in wanted and len(shape) == 4 and (shape[1] or 0) > 1:
            task = "segmentation"
        for metric in wanted:
            self._require_possible(metric, task, has_labels=spec.labels is not None)
        if task == "detection":
            return partial(
                Detection, read_box_labels(dataset, spec.labels) if spec.labels else None
            )
        if task == "segmentation" and spec.labels:
            return partial(Segmentation, find_masks(dataset, spec.labels), shape[1] or 0)
        if scores is not None:
            labels = read_labels(dataset, spec.labels, scores[1]) if spec.labels or wanted else None
            self.classes = scores[0], labels
            return partial(Classification, scores[0], labels)
        if spec.labels is not None:
            project.notes.append("The labels are unused. Set metrics, or add postprocess steps.")
        return lambda: None

    def _require_possible(self, metric: str, task: str | None, *, has_labels: bool) -> None:
        fault = self._project.loaded.fault
        if TASK_METRICS[metric] != task:
            need = {
                "classification": "an output that is one vector of class scores",
                "detection": "postprocess steps that end in nms",
                "segmentation": "a first output shaped [1, classes, height, width]",
            }[TASK_METRICS[metric]]
            raise fault(f"{metric} needs {need}.")
        if not has_labels and not (task == "classification" and has_class_folders(self.dataset)):
            raise fault(f"{metric} needs labels. Set {self.dataset.key}labels.")
