"""Implement `npucore build`."""

from contextlib import ExitStack
from os import PathLike
from pathlib import Path

from npucore.analysis.deploying import deployer_for_build
from npucore.analysis.pipeline_verdict import judge_pipeline
from npucore.config.loading import ConfigSource
from npucore.contracts.records import narrowed
from npucore.output.folder import output_folder
from npucore.project.opening import open_projects
from npucore.results.rows import BuildResult, BuiltRow


def build(config: ConfigSource, out: str | PathLike[str], *, progress: bool = False) -> BuildResult:
    """Write a bundle for each row of the config into `out/<name>/`.

    Each is scored against the float model as in `compare`, and keeps its verdict. A backend that
    fails, like a bundle that is unfit, is a row of the result: see `BuildResult.exit_code`.
    """
    with open_projects(config, progress=progress) as projects, ExitStack() as stack:
        # Bad data is refused before `out` is made.
        deployers = [stack.enter_context(deployer_for_build(project)) for project in projects]
        names = [row.name for row in projects.rows]
        with output_folder(Path(out), projects, names) as folder:
            for project, deployer in zip(projects, deployers, strict=True):
                for row in project.rows:
                    deployer.publish(row, folder)
            images = judge_pipeline(projects, deployers, folder)
            results = [
                narrowed(row, BuiltRow) for one in deployers for row, _ in one.published.values()
            ]
            folder.write_index(projects, results)
        return BuildResult(notes=projects.notes, results=tuple(results), images=images)
