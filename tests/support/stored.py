"""This module finds and runs the bundles that a release stored."""

import numpy as np


def bundles_in(release):
    """Return the folder of each bundle. The parts of a split bundle are left out."""
    folders = [manifest.parent for manifest in sorted(release.rglob("manifest.json"))]
    return [folder for folder in folders if not (folder.parent / "manifest.json").exists()]


def recorded_path(bundle):
    """Return the file with the outputs that the release itself computed for `bundle`."""
    return bundle.with_name(f"{bundle.name}.outputs.npz")


def outputs_of(loaded, bundle):
    """Return the stacked outputs of a loaded bundle for the inputs that are stored above it."""
    inputs = next(path for folder in bundle.parents for path in folder.glob("inputs.npz"))
    with np.load(inputs) as arrays:
        ((name, samples),) = arrays.items()
    results = [loaded.run({name: sample[None]}) for sample in samples]
    return {name: np.stack([result[name] for result in results]) for name in results[0]}
