"""Hold a .tflite file to LiteRT for Microcontrollers, which `tflite-micro` has for x86 Linux.

Its kernels abort on what they lack, so they run in a process of their own, which is this file as a
script: `python micro.py MODEL INPUTS.npz OUTPUTS.npz`.
"""

import sys

import numpy as np

_ARENA_BYTES = 256 << 20


def main(model: str, inputs: str, outputs: str) -> None:
    """Run one inference, and print how much of the arena it took."""
    from tflite_micro.python.tflite_micro import runtime

    interpreter = runtime.Interpreter.from_file(model, arena_size=_ARENA_BYTES)
    with np.load(inputs) as feed, np.load(outputs) as expected:
        for index, array in enumerate(feed.values()):
            interpreter.set_input(array, index)
        count = len(expected)
    interpreter.invoke()
    np.savez(outputs, *map(interpreter.get_output, range(count)))
    interpreter.print_allocations()


if __name__ == "__main__":
    main(*sys.argv[1:])
