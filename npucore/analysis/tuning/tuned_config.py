"""The user's config with other recipes, as a file that works from any folder."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from npucore.building.output_folder import TUNED_HEADING
from npucore.config.rows.resolve import ResolvedRow
from npucore.contracts.recipe import Recipe
from npucore.contracts.settings import locate
from npucore.project.project import Project


def tuned_config(project: Project, recipes: Mapping[str, Recipe]) -> str:
    """A row that is not in `recipes` keeps its own."""
    config = project.config
    content = config.model_dump(mode="json", exclude_unset=True, exclude={"quantization"})
    if config.postprocess:
        content["postprocess"] = _with_whole_paths(content["postprocess"], project.loaded.base)
    if config.extensions:
        content["extensions"] = [
            {n: own} if own else n for n, own in project.extensions.given.items()
        ]
    entries = [entry for entry in config.backends for _ in entry.target or (None,)]
    content["backends"] = []
    for entry, job in zip(entries, project.jobs, strict=True):
        row = entry.model_dump(mode="json", exclude_unset=True, exclude={"target", "quantization"})
        row |= {key: value for key, value in job.identity.items() if value}
        if isinstance(job, ResolvedRow) and entry.options:
            row["options"] = job.row.options.model_dump(mode="json", exclude_unset=True)
        if recipe := recipes.get(job.name):
            row.pop("allow_cpu_fallback", None)
            keys = {"precision", *(("method", "algorithms") if recipe.has_integers else ())}
            keys |= recipe.model_dump(exclude_defaults=True).keys()
            row["quantization"] = recipe.model_dump(mode="json", include=keys)
        else:
            own = config.quantization.overlaid(entry.quantization)
            row["quantization"] = own.model_dump(mode="json", exclude_unset=True)
        content["backends"].append(row)
    return f"{TUNED_HEADING}\n{yaml.safe_dump(content, sort_keys=False, allow_unicode=True)}"


def _with_whole_paths(setting: Any, base: Path, key: object = None) -> Any:
    if isinstance(setting, list):
        return [_with_whole_paths(item, base) for item in setting]
    if isinstance(setting, dict):
        return {own: _with_whole_paths(item, base, own) for own, item in setting.items()}
    is_file = isinstance(setting, str) and str(key).lower() in {"model", "anchors"}
    return str(locate(Path(setting), base)) if is_file else setting
