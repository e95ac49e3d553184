"""Asks whether the data is at fault."""

from functools import partial
from pathlib import Path

from npucore.analysis.diagnosis.data_checks import Profile, data_faults, profile_of
from npucore.contracts.tensors import Sample
from npucore.data.dataset import Dataset, spread
from npucore.discovery.registry import code_digest
from npucore.evaluation.reference import ReferenceData
from npucore.graph.sessions import cpu_session, infer
from npucore.host.digests import digest
from npucore.project.calibration import CachedCalibration
from npucore.project.project import Project

_MOST_PROFILED = 1000


def input_faults(project: Project, calibration: Dataset, evaluation: Dataset) -> list[str]:
    """The checks that need no model."""

    def write(dataset: Dataset, folder: Path) -> None:
        some = dataset.pick(spread(len(dataset), _MOST_PROFILED))
        (folder / "profile.json").write_text(profile_of(some).model_dump_json())

    def profile(dataset: Dataset) -> Profile:
        key = digest(dataset.digest, code_digest("npucore"))
        folder = project.cache.fetch("profile", key, partial(write, dataset)).path
        return Profile.model_validate_json((folder / "profile.json").read_bytes())

    return data_faults(profile(calibration), profile(evaluation))


def all_faults(
    project: Project,
    calibration: CachedCalibration | None,
    truth: ReferenceData,
    samples: dict[int, tuple[str, Sample]],
) -> list[str]:
    """`samples` are some of the evaluation set, by position, each with its name."""
    from npucore.analysis.diagnosis.data_probes import better_preprocessing, out_of_range
    from npucore.graph.files import load_model

    faults, named = [], list(samples.values())
    if truth.classes and (labels := truth.classes[1]):
        session, output = cpu_session(project.reference), truth.classes[0]
        faults += better_preprocessing(
            lambda sample: int(infer(session, sample)[output].argmax()),
            [sample for _, sample in named],
            [labels[position] for position in samples],
        )
    if calibration is not None:
        faults += input_faults(project, calibration.dataset, truth.dataset)
        statistics = calibration.statistics(project.model)
        faults += out_of_range(load_model(project.model), statistics, named, project.scratch)
    return faults
