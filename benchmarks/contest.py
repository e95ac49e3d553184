"""Give npucore and its peers the same model and samples, and a fresh cache."""

import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import yaml
from configs import variant, without_search
from processes import Cost, measure

from npucore.project.opening import open_project

_PEERS = Path(__file__).absolute().with_name("peers.py")


@dataclass(frozen=True)
class Contest:
    settings: dict
    peers_python: str
    folder: Path

    def ours(self, command: str = "build", **keys: object) -> Cost:
        """Return the cost of a whole process with an empty cache. It also decodes the images."""
        shutil.rmtree(self.folder / "cache", ignore_errors=True)
        config = self.folder / "config.yaml"
        config.write_text(yaml.safe_dump(without_search(self.settings | keys)))
        arguments = [command, config, "--out", self.folder / "out"]
        return measure(
            [sys.executable, "-m", "npucore", *arguments],
            may_be_unfit=True,
            NPUCORE_CACHE_DIR=self.folder / "cache",
        )

    def peer(self, name: str, count: int, *, normalised: bool = True) -> Cost:
        """Return the cost of a peer's whole process, which gets samples that are ready to run."""
        model = self.folder / "model.onnx" if normalised else self.settings["model"]
        files = [model, self.folder / "samples"]
        return measure(
            [self.peers_python, _PEERS, name, *files, count, self.folder / "peer.onnx"],
            NNCF_CI=1,  # Switches its telemetry off.
        )

    def limited(self, key: str, count: int) -> dict:
        return {key: self.settings[key] | {"limit": count}}


@contextmanager
def contest(config: str, peers_python: str) -> Iterator[Contest]:
    peers_python = str(Path(peers_python).absolute())
    with tempfile.TemporaryDirectory() as name, variant(config, backends=["ort"], gates={}) as keys:
        keys["model"] = str(Path(keys["model"]).absolute())
        for key in ("calibration", "evaluation"):
            path = keys[key]["path"] if isinstance(keys[key], dict) else keys[key]
            keys[key] = {"path": str(Path(path).absolute())}
        keys |= {"metrics": [], "postprocess": []}
        (Path(name) / "samples").mkdir()
        with open_project(keys, progress=False) as project:
            onnx.save(onnx.load(project.model.path), Path(name, "model.onnx"))
            for position, sample in enumerate(project.calibration().samples()):
                np.savez(Path(name, "samples", f"{position:06}.npz"), **sample)
        yield Contest(keys, peers_python, Path(name))
