"""Shrink image folders once into .pt shards, then train from them with fresh augmentation on the device.

Names load on first use, so that the commands start without torch and training starts without Pillow.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from shrinkpack.errors import (
    DataError,
    GenerationGoneError,
    LockedError,
    PackError,
    ShrinkpackError,
    ShrinkpackWarning,
    StorageError,
    UsageError,
)
from shrinkpack.version import __version__

if TYPE_CHECKING:
    from shrinkpack import augment
    from shrinkpack.api import export, info, ls, pack, pin, precompute, preview, scan, shrink, verify
    from shrinkpack.inference import preprocess
    from shrinkpack.loading.combining import combine
    from shrinkpack.loading.dataset import PackDataset
    from shrinkpack.loading.loader import Loader
    from shrinkpack.loading.profiling import profile

_HOMES = {
    **dict.fromkeys(
        ("export", "info", "ls", "pack", "pin", "precompute", "preview", "scan", "shrink", "verify"), "api"
    ),
    "Loader": "loading.loader",
    "PackDataset": "loading.dataset",
    "combine": "loading.combining",
    "preprocess": "inference",
    "profile": "loading.profiling",
}

__all__ = [
    "DataError",
    "GenerationGoneError",
    "Loader",
    "LockedError",
    "PackDataset",
    "PackError",
    "ShrinkpackError",
    "ShrinkpackWarning",
    "StorageError",
    "UsageError",
    "__version__",
    "augment",
    "combine",
    "export",
    "info",
    "ls",
    "pack",
    "pin",
    "precompute",
    "preprocess",
    "preview",
    "profile",
    "scan",
    "shrink",
    "verify",
]


def __getattr__(name: str) -> Any:
    if name == "augment":
        return import_module("shrinkpack.augment")
    if name in _HOMES:
        return getattr(import_module(f"shrinkpack.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'shrinkpack' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
