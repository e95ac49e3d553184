"""This module picks the samples that rows are diagnosed on, and looks for faults in the data."""

from dataclasses import dataclass

from npucore.analysis.diagnosis.data_probes import better_preprocessing, out_of_range
from npucore.contracts.tensors import Sample
from npucore.data.dataset import spread
from npucore.data.feed import PreparedInput
from npucore.evaluation.data_checks import DataFault, input_faults
from npucore.evaluation.reference import ReferenceData
from npucore.graph.files import load_model
from npucore.project.project import Project

_SURVEY_SIZE = 64


@dataclass(frozen=True)
class SurveyedSample:
    """A surveyed sample has the float model's outputs. Of a tiled image, it has the first tile."""

    position: int
    input: PreparedInput
    expected: Sample


class Survey:
    """A survey is an evenly spaced part of the evaluation set, held in memory."""

    def __init__(self, project: Project, least_samples: int, *, runs_whole_set: bool) -> None:
        """Run the reference on the survey's samples, or on all if gates need them."""
        self._project = project
        size = max(_SURVEY_SIZE, least_samples)
        dataset = project.evaluation()
        if not runs_whole_set:
            dataset = dataset.pick(spread(len(dataset), size))
        self.reference = ReferenceData(project, dataset)
        self.reference.run()
        self.samples = [
            SurveyedSample(at, next(dataset.pick([at]).prepare()), self.reference.outputs(at, 0))
            for at in spread(len(dataset), size)
        ]

    def class_of(self, sample: SurveyedSample) -> int | None:
        """Return the label, or else the float model's choice. Without classes, return None."""
        classifier = self.reference.classifier
        if classifier is None:
            return None
        if classifier.labels:
            return classifier.labels[sample.position]
        return int(sample.expected[classifier.output].argmax())

    def data_faults(self) -> list[DataFault]:
        """Return the faults that the inputs show, and those that running the float model shows."""
        project, classifier = self._project, self.reference.classifier
        faults = []
        if classifier and classifier.labels:
            model = project.reference_model()
            faults += better_preprocessing(
                lambda inputs: int(model(inputs)[classifier.output].argmax()),
                [sample.input.inputs for sample in self.samples],
                [classifier.labels[sample.position] for sample in self.samples],
            )
        faults += input_faults(project)
        calibration = project.calibration()
        if calibration is not None:
            statistics = calibration.statistics(project.model)
            named = [(sample.input.where, sample.input.inputs) for sample in self.samples]
            faults += out_of_range(load_model(project.model), statistics, named, project.scratch)
        return faults
