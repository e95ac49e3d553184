"""`npucore build` on a config of several models."""

from pathlib import Path

from npucore.building.output_folder import output_folder
from npucore.config.single import ConfigSource
from npucore.contracts.results import BuildResult
from npucore.host.progress import Progress
from npucore.multimodel.entries import members_of


def build_models(config: ConfigSource, out: Path, progress: bool) -> BuildResult:
    members = members_of(config, progress)
    wanted = [member for member in members if member.entry.backend and not member.entry.ready_made]
    notes = [
        f"{member.name} is built already."
        if member.is_deployed
        else f"{member.name} has no backend."
        for member in members
        if member not in wanted
    ]
    with output_folder(out, [member.name for member in wanted], Progress(progress)) as folder:
        rows = [member.build_into(folder)[0] for member in wanted]
    return BuildResult(notes=tuple(notes), results=tuple(rows))
