"""The `ethosu` backend: Arm's Ethos-U NPUs, through the Vela compiler."""

from npucore_ethosu.backend import EthosuBackend

__all__ = ["EthosuBackend"]
