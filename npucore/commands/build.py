"""`npucore build`."""

from os import PathLike
from pathlib import Path

from npucore.building.output_folder import output_folder
from npucore.building.publish import build_row
from npucore.config.single import ConfigSource, is_of_several, read_config
from npucore.contracts.results import BuildResult
from npucore.project.project import open_project


def build(config: ConfigSource, out: str | PathLike[str], *, progress: bool = False) -> BuildResult:
    """Write one bundle for each row of the config, or each of its `models`, in `out/<name>/`."""
    if is_of_several(read_config(config)[0]):
        from npucore.commands.build_models import build_models

        return build_models(config, Path(out), progress)
    with open_project(config, progress=progress) as project:
        calibration = project.calibrating(project.calibration())
        with output_folder(
            Path(out), [job.name for job in project.jobs], project.progress
        ) as folder:
            rows = [build_row(project, job, calibration, folder)[0] for job in project.jobs]
            folder.write_index(project.jobs, rows)
        return BuildResult(notes=tuple(project.notes), results=tuple(rows))
