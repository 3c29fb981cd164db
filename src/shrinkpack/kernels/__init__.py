"""The compiled kernels, whose source is in c/. This is the one place that decides whether they are used.

They only make things faster. Each has a plain reference, which runs wherever they were not built.
"""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any


def _load() -> tuple[Any, str]:
    if os.environ.get("SHRINKPACK_KERNELS", "").strip().lower() in ("0", "false", "no", "off"):
        return None, "off, by SHRINKPACK_KERNELS"
    try:
        module = import_module("shrinkpack.kernels._native")
    except ModuleNotFoundError:
        return None, "not built; for more speed, install again where there is a C compiler"
    except ImportError as error:
        return None, f"cannot be loaded: {error}"
    return module, module.use(True)


_module, description = _load()
enabled = _module is not None

if TYPE_CHECKING:
    from shrinkpack.kernels import _native as native
else:
    native = _module

__all__ = ["description", "enabled", "native"]
