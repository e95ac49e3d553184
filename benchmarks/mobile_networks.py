"""Print the SQNR and the time of W8A8 on our defaults, beside AIMET with SeqMSE, and NNCF.

Usage: python benchmarks/mobile_networks.py PEERS_PYTHON CONFIG [CONFIG ...]
"""

import sys

from contest import contest
from quantizer_accuracy import outputs, score

from npucore.project.opening import open_project

SAMPLES = 100
ROW = {"backend": "qnn", "target": "sm8650", "execute_on": "emulator"}


def main(peers_python: str, *configs: str) -> None:
    for config in configs:
        with contest(config, peers_python) as run:
            limits = run.limited("calibration", SAMPLES) | run.limited("evaluation", SAMPLES)
            with open_project(run.settings | limits, progress=False) as project:
                samples = list(project.evaluation())
            expected = outputs(run.folder / "model.onnx", samples)
            # Our time has the compiler's too, and a verdict on a few samples.
            cost = run.ours(backends=[ROW], verify=False, **limits | run.limited("evaluation", 4))
            actual = outputs(run.folder / "out/qnn/model.onnx", samples)
            print(f"{config}\n  npucore: {score(expected, actual, samples)} ({cost})", flush=True)
            for peer in ("aimet-seqmse", "nncf"):
                cost = run.peer(peer, SAMPLES)
                actual = outputs(run.folder / "peer.onnx", samples)
                print(f"  {peer}: {score(expected, actual, samples)} ({cost})", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
