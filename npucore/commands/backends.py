"""`npucore backends`."""

from npucore.config.rows.failures import RowError, at_stage
from npucore.config.rows.plugins import Plugins
from npucore.contracts.backend import Row
from npucore.contracts.errors import InputError
from npucore.contracts.recipe import Recipe
from npucore.contracts.results import BackendList, BackendStatus
from npucore.discovery.registry import BACKENDS, EXTENSIONS, compose, installed, load_extension


def backends() -> BackendList:
    """Every installed backend, its targets, and what stops it from working here."""
    statuses = [_status(name) for name in installed(BACKENDS)]
    # Those that need no chip come first, as the baseline for the others.
    statuses.sort(key=lambda status: bool(status.targets))
    extensions = map(_extension_status, installed(EXTENSIONS))
    return BackendList(backends=tuple(statuses), extensions=tuple(extensions))


def _extension_status(name: str) -> BackendStatus:
    try:
        with at_stage("setup"):
            compose([extension := load_extension(name)])
    except RowError as error:
        return BackendStatus(name=name, usable=False, problem=str(error))
    return BackendStatus(
        name=name, usable=True, summary=(extension.__doc__ or "").partition("\n")[0]
    )


def _status(name: str) -> BackendStatus:
    status = BackendStatus(name=name, usable=False)
    try:
        with at_stage("setup"):
            backend = Plugins(name).backend
            options = backend.options()
            status = BackendStatus(
                name=name,
                usable=False,
                summary=backend.summary,
                targets=dict(backend.targets(options)),
                default_target=backend.default_target,
            )
            row = Row(backend=name, target=backend.default_target, options=options, recipe=Recipe())
            versions = dict(backend.toolchain(row))
    except (RowError, InputError) as error:
        return status.model_copy(update={"problem": str(error)})
    return status.model_copy(update={"usable": True, "versions": versions})
