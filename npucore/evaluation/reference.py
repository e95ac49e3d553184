"""Define what rows are scored against: samples, labels and the float outputs."""

import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from npucore.contracts.assessment import OutputTask
from npucore.contracts.errors import InputError
from npucore.contracts.extension import Metric
from npucore.contracts.tensors import Sample
from npucore.data.inputs import PreparedInput
from npucore.data.labels import has_class_folders, read_labels, read_texts
from npucore.data.sequences import at_step
from npucore.data.source import spread
from npucore.domains.dataset import Dataset
from npucore.domains.domain import Task
from npucore.domains.targets import Targets, read_targets
from npucore.domains.tasks import Classification, Transcription
from npucore.domains.vision.box_labels import find_masks, read_box_labels
from npucore.domains.vision.pipeline import Pipeline
from npucore.domains.vision.tasks import Detection, Segmentation
from npucore.evaluation.checks.inputs import DataFault
from npucore.evaluation.checks.labels import (
    better_labels,
    better_preprocessing,
    chance_fault,
    hopeless_scores,
    is_near_chance,
)
from npucore.evaluation.functions import FunctionMetric
from npucore.evaluation.output_tasks import (
    could_hold_classes,
    known_tasks,
    shown_outputs,
    task_from_values,
)
from npucore.host.digests import digest, file_digest
from npucore.host.keys import key_of
from npucore.host.machine import cpu_name
from npucore.host.tensor_files import read_arrays, write_arrays
from npucore.metrics import TASK_METRICS
from npucore.metrics.classification import TOP_K, class_scores
from npucore.metrics.figures import FIGURES_BY_TASK
from npucore.project.project import Project
from npucore.results.comparison import Reference
from npucore.runtime.streaming import stream

_HEALTHY_SHARE = 0.95  # A classifier that is right this often is not examined.
_MOST_LOOKED_AT = 32
_MOST_PROBED = 400  # Swapped colours cost ten points or so, which takes many samples to show.
_TASK_NEEDS = {
    "classification": "an output that is one vector of class scores",
    "detection": "postprocess steps that end in nms",
    "segmentation": "a first output shaped [1, classes, height, width]",
    "transcription": "postprocess steps that end in ctc_decode",
    "language": "a language model",
}


@dataclass(frozen=True)
class Classifier:
    """Names the output that holds a classifier's scores, and has any labels."""

    output: str
    classes: int
    labels: Sequence[int] | None


class ReferenceData:
    """Reference data is the evaluation samples, their labels, and float outputs on disk."""

    def __init__(self, project: Project, dataset: Dataset, *, is_held_out: bool = True) -> None:
        """Read the labels. Samples that are not held out have calibrated, and take no labels."""
        self._project = project
        spec = project.config.evaluation or project.config.calibration
        self._labels_path = spec.labels if spec and is_held_out else None
        self._folder = Path(tempfile.mkdtemp(prefix="reference-", dir=project.scratch))
        self._result: Reference | None = None
        self.dataset = dataset
        self.is_held_out = is_held_out
        gates = project.config.gates
        self.gates = gates if is_held_out else gates.model_copy(update={"max_drop": {}})
        self.output_kinds = project.output_kinds
        self.tasks: dict[str, OutputTask] = {}
        """What each output is. The values settle the last of them, once the reference has run."""
        self.stated_tasks = project.config.tasks
        self.shows_outputs = project.config.pictures is not False
        self.classifier: Classifier | None = None
        self.faults: list[DataFault] = []
        """The signs that the float model is itself wrong, once it has run."""
        self.task_trials: list[int] = []
        """The number of answers, such as boxes, in each sample, once the reference has run."""
        self.void_metrics: set[str] = set()
        """The metrics on which the float model scores at chance."""
        self.new_task = self._choose_task()
        self._stated_labels = self.classifier.labels if self.classifier else None

    def new_metrics(self) -> Mapping[str, Metric]:
        """Return a fresh instance of each metric that an extension or the config adds."""
        functions = self._project.config.functions.items()
        own = {name: FunctionMetric(function) for name, function in functions}
        return {**self._project.extensions.new_metrics(), **own}

    @cached_property
    def digest(self) -> str:
        """Hash the samples, the labels, and the metrics that the config asks for."""
        config, path = self._project.config, self._labels_path
        files = []
        if path is not None:
            files = sorted(path.rglob("*.png")) if path.is_dir() else [path]
        return digest(
            self.dataset.digest,
            self._project.extensions.digest,
            [file_digest(file) for file in files],
            self._stated_labels,
            [config.metrics, config.tasks, self.is_held_out],
            key_of({name: (one.file, one.name) for name, one in config.functions.items()}),
            [sorted(config.gates.max_drop), config.gates.min_top1_agreement is None],
        )

    def run(self) -> Reference:
        """Run the user's float model on every sample, once only, and return its own scores."""
        self._result = self._result or self._run()
        return self._result

    def _run(self) -> Reference:
        project, pipeline = self._project, self._project.pipeline
        task = self.new_task(pipeline)
        model = project.reference_model()
        position = tile = 0

        def infer(samples: Iterable[Sample]) -> Iterator[Sample]:
            for sample in samples:
                try:
                    yield model(sample)
                except Exception as error:
                    where = self.dataset.source.where(self.dataset.indices[position])
                    raise InputError(f"{where}: the model fails on this sample: {error}") from error

        inputs = self.dataset.prepare(track=partial(project.progress.track, "Reference"))
        for inference in stream(inputs, infer, pipeline):
            write_arrays(self._file(position, tile), inference.outputs)
            tile += 1
            if inference.results is None:
                continue
            results = inference.outputs
            if pipeline.is_scored_by_results:
                results = inference.results
                write_arrays(self._file(position, "results"), results)
            before = task.trials if task else 0
            if task is not None:
                self.add_to_task(task, position, inference.input, results, results)
            self.task_trials.append(task.trials - before if task else 0)
            position += 1
            tile = 0
        drops = task.results()[1] if task else {}
        metrics = {name: drop.reference for name, drop in drops.items()}
        self._settle_tasks()
        vocabulary = project.domain.perplexity_of_guessing
        self.faults = [*hopeless_scores(metrics, vocabulary), *self._classifier_faults(model)]
        if any(fault.kind == "labels" for fault in self.faults):
            self.void_metrics = metrics.keys() - self._sound_metrics(metrics)
        return Reference(
            model=project.config.model.name,
            model_sha256=project.source.digest,
            executor=f"ONNX Runtime {project.versions['onnxruntime']} on {cpu_name()}",
            samples=len(self.dataset),
            data_sha256=self.dataset.digest,
            metrics=metrics,
        )

    def run_for_search(self) -> None:
        """Run the reference, and raise InputError if no recipe could be held to the gates."""
        self.run()
        if self.void_metrics & self.gates.max_drop.keys():
            raise self._project.loaded.fault(" ".join(fault.text for fault in self.faults))

    def add_to_task(
        self, task: Task, position: int, input: PreparedInput, expected: Sample, actual: Sample
    ) -> None:
        """Count one sample. Of a sequence, every step counts, but a label is the last step's."""
        steps = range(len(input.step_scenes))
        if not steps or self._project.pipeline.transcribes:  # All the steps make one text.
            task.add(position, input, expected, actual)
            return
        is_labelled = self._labels_path is not None or (self.classifier and self.classifier.labels)
        for step in steps[-1:] if is_labelled else steps:
            task.add(position, input, at_step(expected, step), at_step(actual, step))

    def outputs(self, position: int, tile: int) -> Sample:
        """Return the float model's outputs for one tile of one sample."""
        return read_arrays(self._file(position, tile))

    def task_results(self, position: int) -> Sample:
        """Return what the task scores: detections, a text, or else the model's own outputs."""
        has_results = self._project.pipeline.is_scored_by_results
        return read_arrays(self._file(position, "results" if has_results else 0))

    def _file(self, position: int, part: int | str) -> Path:
        return self._folder / f"{position}-{part}.npz"

    def _settle_tasks(self) -> None:
        """Tell from their values what the outputs are that nothing else has explained."""
        project = self._project
        unknown = [spec for spec in shown_outputs(project) if spec.name not in self.tasks]
        if not unknown or project.domain.makes_every_input:
            return
        seen = [self.outputs(at, 0) for at in spread(len(self.dataset), _MOST_LOOKED_AT)]
        for spec in unknown:
            scores = class_scores([spec]) if could_hold_classes(project, spec) else None
            width = scores[1] if scores and self.new_task(project.pipeline) is None else None
            self.tasks[spec.name] = task_from_values([one[spec.name] for one in seen], width)
            if width and self.tasks[spec.name] == "classes":
                self.classifier = Classifier(spec.name, width, None)
                self.new_task = partial(Classification, spec.name, None)

    def _classifier_faults(self, model: Callable[[Sample], Sample]) -> list[DataFault]:
        classifier = self.classifier
        if classifier is None or not classifier.labels:
            return []
        output, labels = classifier.output, classifier.labels

        def best_class(outputs: Sample) -> int:
            return int(outputs[output].reshape(-1, classifier.classes)[-1].argmax())

        predicted = [best_class(self.outputs(at, 0)) for at in range(len(labels))]
        share = float(np.equal(predicted, labels).mean())
        if share >= _HEALTHY_SHARE:
            return []
        probed = spread(len(labels), _MOST_PROBED)
        preprocessing = better_preprocessing(
            lambda inputs: best_class(model(inputs)),
            self.dataset.pick(probed),
            [predicted[at] for at in probed],
            [labels[at] for at in probed],
        )
        # Wrong colours can pass for wrong labels, so the labels are blamed only after them.
        cause = preprocessing or better_labels(
            predicted, labels, self.dataset.names, classifier.classes
        )
        if cause is not None and cause.kind == "labels":
            return [cause]
        return list(filter(None, [cause, chance_fault(share, len(labels), classifier.classes)]))

    def _sound_metrics(self, metrics: Mapping[str, float]) -> set[str]:
        """Return top5 if it is well above chance, as it can be while top1 is not."""
        if self.classifier is None:
            return set()
        chance = TOP_K["top5"] / self.classifier.classes
        is_void = is_near_chance(metrics["top5"] / 100, len(self.dataset), chance)
        return set() if is_void else {"top5"}

    def _choose_task(self) -> Callable[[Pipeline], Task | None]:
        """Read the labels, and return a function that makes a fresh scorer for a row's pipeline."""
        project, dataset, labels = self._project, self.dataset, self._labels_path
        config = project.config
        named = {*config.metrics, *config.gates.max_drop} if self.is_held_out else set()
        wanted = sorted(TASK_METRICS.keys() & named)
        if own_task := project.domain.own_task(dataset):
            self._require_metrics_fit(wanted, "language")
            return lambda pipeline: own_task()
        shape = project.model.outputs[0].shape
        channels = (shape[1] or 0) if len(shape) == 4 else 0
        asks = bool(labels or wanted) or "top1_agreement" in config.metrics
        asks |= config.gates.min_top1_agreement is not None
        self.tasks = known_tasks(project, asks_for_classes=asks)
        scores = class_scores(
            [spec for spec in shown_outputs(project) if self.tasks.get(spec.name) == "classes"]
        )
        if project.pipeline.transcribes:
            self._require_metrics_fit(wanted, "transcription")
            texts = read_texts(dataset, labels) if labels else None
            return lambda pipeline: Transcription(texts)
        if project.pipeline.detects:
            self._require_metrics_fit(wanted, "detection")
            boxes = read_box_labels(dataset, labels) if labels else None
            return lambda pipeline: Detection(boxes, config.pictures is True)
        has_figures = FIGURES_BY_TASK.keys() & config.tasks.values()
        if labels and labels.suffix.lower() == ".npz" and has_figures:
            self._require_metrics_fit(wanted, None)
            targets = read_targets(dataset, labels, shown_outputs(project), config.tasks)
            return lambda pipeline: Targets(targets, config.tasks)
        if "miou" in wanted and channels > 1:
            self._require_metrics_fit(wanted, "segmentation")
            assert labels is not None
            masks = find_masks(dataset, labels)
            return lambda pipeline: Segmentation(masks, channels)
        self._require_metrics_fit(wanted, "classification" if scores else None)
        if scores is not None:
            output, class_count = scores
            classes = read_labels(dataset, labels, class_count) if labels or wanted else None
            self.classifier = Classifier(output, class_count, classes)
            return partial(Classification, output, classes)
        if labels is not None:
            unused = "The labels are unused. Set metrics, or add postprocess steps."
            if unused not in project.notes:
                project.notes.append(unused)
        return lambda pipeline: None

    def _require_metrics_fit(self, metrics: Sequence[str], task: str | None) -> None:
        fault = self._project.loaded.fault
        for metric in metrics:
            if TASK_METRICS[metric] != task:
                raise fault(f"{metric} needs {_TASK_NEEDS[TASK_METRICS[metric]]}.")
            has_labels = self._labels_path is not None or (
                task == "classification" and has_class_folders(self.dataset)
            )
            if not has_labels and task != "language":
                raise fault(f"{metric} needs labels. Set {self.dataset.key}labels.")
