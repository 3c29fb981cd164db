"""The compiled kernels have their source in c/ and cuda/. This is the one place that says whether they may be used.

They only make things faster. Each has a plain reference, which runs wherever they cannot.
"""

import os
from typing import TYPE_CHECKING, Literal


def setting() -> Literal["on", "off", "cuda-on-cpu"]:
    """Return what the environment variable SHRINKPACK_KERNELS asks for."""
    value = os.environ.get("SHRINKPACK_KERNELS", "").strip().lower()
    if value in ("0", "false", "no", "off"):
        return "off"
    return "cuda-on-cpu" if value == "cuda-on-cpu" else "on"


# `enabled`, `description` and `native` are about the C extension alone.
enabled = False
if setting() == "off":
    description = "off, by SHRINKPACK_KERNELS"
else:
    try:
        import shrinkpack.kernels._native as native
    except ModuleNotFoundError:
        description = "not built; for more speed, install again where there is a C compiler"
    except ImportError as error:
        description = f"cannot be loaded: {error}"
    else:
        enabled = True
        description = native.use(True)
if not (enabled or TYPE_CHECKING):
    native = None

__all__ = ["description", "enabled", "native", "setting"]
