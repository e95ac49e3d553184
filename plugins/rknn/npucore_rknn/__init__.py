"""The `rknn` backend: Rockchip's NPUs, through RKNN-Toolkit2."""

from npucore_rknn.backend import RknnBackend

__all__ = ["RknnBackend"]
