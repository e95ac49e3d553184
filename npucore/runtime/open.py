"""A bundle inside an application's own process."""

from collections.abc import Callable, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from npucore.config.rows.resolve import ResolvedRow
from npucore.contracts.artifacts import ExecutedOn, Execution
from npucore.contracts.bundle import Bundle, Manifest
from npucore.contracts.tensors import Sample
from npucore.runtime.loaded_bundle import LoadedBundle
from npucore.runtime.locate import Locator, feed_of
from npucore.runtime.sessions import open_session
from npucore.runtime.workers.session_checks import require_as_named


def open_bundle(
    path: str | PathLike[str],
    *,
    target: str | None = None,
    options: Mapping[str, Any] | None = None,
    execute_on: ExecutedOn | None = None,
) -> LoadedBundle:
    """Load a bundle or a vendor's file here, without a worker. A crash is then the caller's.

    If `path` holds an index, this takes the bundle for `target`, or for the attached device.
    """
    return load_here(*Locator(target, options, execute_on).find(Path(path)), str(path))


def load_here(job: ResolvedRow, bundle: Bundle, title: str) -> LoadedBundle:
    session = open_session(job.plugins.runtime(job.row), bundle)
    try:
        execution = session.describe()
        require_as_named(execution, job.row.execute_on)
        return wrap(
            title, bundle.manifest, lambda one: session.run([one])[0], execution, session.close
        )
    except BaseException:
        session.close()
        raise


def wrap(
    title: str,
    manifest: Manifest,
    infer: Callable[[Sample], Sample],
    execution: Execution,
    close: Callable[[], None] = lambda: None,
) -> LoadedBundle:
    feed = feed_of(manifest)
    return LoadedBundle(
        title, infer, execution, feed, manifest.outputs, manifest.result_names, close
    )
