"""Implement `npucore backends`."""

from npucore.config.rows.failures import RowError, at_stage
from npucore.config.rows.plugins import Plugins
from npucore.config.rows.row import ResolvedRow
from npucore.contracts.errors import InputError
from npucore.contracts.recipe import Recipe
from npucore.contracts.records import updated
from npucore.discovery.registry import BACKENDS, EXTENSIONS, compose, installed, load_extension
from npucore.host.environments import interpreter_for
from npucore.host.scratch import scratch_folder
from npucore.results.plugins import BackendList, BackendStatus
from npucore.runtime.workers.client import Workers


def backends() -> BackendList:
    """Return every installed backend and extension, with what stops it from working here."""
    statuses = [_backend_status(name) for name in installed(BACKENDS)]
    # Backends that need no chip come first, as the baseline for the others.
    statuses.sort(key=lambda status: bool(status.targets))
    extensions = map(_extension_status, installed(EXTENSIONS))
    return BackendList(backends=tuple(statuses), extensions=tuple(extensions))


def _extension_status(name: str) -> BackendStatus:
    try:
        with at_stage("setup"):
            extension = load_extension(name)
            compose([extension])
    except RowError as error:
        return BackendStatus(name=name, usable=False, problem=str(error))
    summary = (extension.__doc__ or "").partition("\n")[0]
    return BackendStatus(name=name, usable=True, summary=summary)


def _backend_status(name: str) -> BackendStatus:
    status = BackendStatus(name=name, usable=False)
    try:
        with at_stage("setup"):
            plugins = Plugins(name)
            backend = plugins.backend
            options = backend.options()
            status = updated(
                status,
                summary=backend.summary,
                targets=backend.targets(options),
                default_target=backend.default_target,
            )
            # This row is never built, and need not be valid: it only asks about the tools.
            row = ResolvedRow(
                name=name,
                plugins=plugins,
                backend=name,
                target=backend.default_target,
                options=options,
                recipe=Recipe(),
                python=interpreter_for(name),
            )
            with scratch_folder() as scratch:
                return updated(status, usable=True, versions=Workers(scratch).toolchain(row))
    except (RowError, InputError) as error:
        return updated(status, problem=str(error))
