"""This module loads a bundle into an application's own process."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from npucore.config.rows.extensions import Extensions
from npucore.contracts.artifacts import ExecutedOn
from npucore.contracts.bundle import Manifest
from npucore.data.feed import Feed
from npucore.runtime.loaded_bundle import LoadedBundle
from npucore.runtime.locate import Locator
from npucore.runtime.sessions import CheckedSession, Deployment
from npucore.vision.pipeline import Pipeline


def open_bundle(
    path: str | PathLike[str],
    *,
    target: str | None = None,
    options: Mapping[str, Any] | None = None,
    execute_on: ExecutedOn | None = None,
) -> LoadedBundle:
    """Load a bundle or a vendor's file into this process, and return it ready to run.

    If `path` holds an index, this takes the bundle for `target`, or for the attached device.
    `options` override the bundle's own, and are checked as those in a config are. There is no
    worker, so a crash in a vendor's library ends the caller.
    """
    return load_here(Locator(target, options, execute_on).find(Path(path)), str(path))


def load_here(deployment: Deployment, title: str) -> LoadedBundle:
    """Return the bundle loaded into this process. Messages call it `title`."""
    manifest = deployment.bundle.manifest
    feed = feed_of(manifest)
    session = CheckedSession(deployment)
    outputs = manifest.outputs
    return LoadedBundle(title, session.run_one, session.execution, feed, outputs, session.close)


def feed_of(manifest: Manifest) -> Feed:
    """Return what prepares the inputs of a bundle, with the pipeline that it stores."""
    pipeline = Pipeline.parse(manifest.pipeline, Extensions(manifest.extensions).operators(), None)
    return Feed(pipeline, manifest.inputs, manifest.network_inputs)
