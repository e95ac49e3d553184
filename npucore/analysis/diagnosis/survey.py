"""Pick the samples that rows are diagnosed on, and look for faults in the data."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from npucore.contracts.tensors import Sample
from npucore.data.inputs import PreparedInput
from npucore.data.source import spread
from npucore.evaluation.checks.inputs import DataFault, input_faults
from npucore.evaluation.checks.ranges import out_of_range
from npucore.evaluation.reference import ReferenceData
from npucore.graph.files import load_model
from npucore.project.inferences import some_inferences
from npucore.project.project import Project
from npucore.quant.statistics.merging import merged_statistics

_SURVEY_SIZE = 64


@dataclass(frozen=True)
class SurveyedSample:
    """Holds the float model's outputs. Of a tiled image, it has the first tile."""

    position: int
    input: PreparedInput
    expected: Sample


class Survey:
    """An evenly spaced part of the evaluation set, held in memory.

    Layers are studied at one shape. So it keeps to the variant that takes the most samples.
    """

    def __init__(self, project: Project, least_samples: int) -> None:
        """Run the reference on all samples, which the verdict needs."""
        self._project = project
        size = max(_SURVEY_SIZE, least_samples)
        dataset = project.evaluation()
        ((self.variant, count),) = Counter(dataset.variant_names).most_common(1)
        positions = [at for at, name in enumerate(dataset.variant_names) if name == self.variant]
        if self.variant:
            project.notes.append(
                f'The stages are those of the variant "{self.variant}", which takes {count} of '
                f"{len(dataset)} samples. To study another, evaluate on samples of its size."
            )
        self._model = project.variants[self.variant]
        positions = [positions[at] for at in spread(len(positions), size)]
        self.reference = ReferenceData(project, dataset)
        self.reference.run()
        self.samples = [
            SurveyedSample(at, next(dataset.pick([at]).prepare()), self.reference.outputs(at, 0))
            for at in positions
        ]

    def inferences(self, samples: Sequence[SurveyedSample]) -> dict[str, Sample]:
        """Return single inferences of these samples by name, which of a sequence are some steps."""
        positions = [sample.position for sample in samples]
        dataset, variants = self.reference.dataset, self._project.variants
        return some_inferences(dataset, positions, self._model, variants)

    def class_of(self, sample: SurveyedSample) -> int | None:
        """Return the label, or else the float model's choice. Without classes, return None."""
        classifier = self.reference.classifier
        if classifier is None:
            return None
        if classifier.labels:
            return classifier.labels[sample.position]
        return int(sample.expected[classifier.output].reshape(-1, classifier.classes)[-1].argmax())

    def data_faults(self) -> list[DataFault]:
        """Return the faults that the inputs show, and those that running the float model shows."""
        project = self._project
        faults = [*self.reference.faults, *input_faults(project)]
        calibration = project.calibration()
        if calibration is not None:
            each = [calibration.for_variant(name) for name in project.variants]
            statistics = merged_statistics([own.statistics(own.whole) for own in each])
            named = list(self.inferences(self.samples).items())
            faults += out_of_range(load_model(self._model), statistics, named)
        return faults
