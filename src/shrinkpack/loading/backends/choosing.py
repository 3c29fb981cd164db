"""Which back end makes a Loader's batches."""

from typing import NamedTuple

from shrinkpack import kernels
from shrinkpack.loading.backends.backend import Backend, Target
from shrinkpack.loading.backends.cpu import CpuBackend
from shrinkpack.loading.backends.outputs import why_no_kernel
from shrinkpack.loading.backends.torch import TorchBackend
from shrinkpack.loading.views import Views


class BackendChoice(NamedTuple):
    backend: Backend
    reason: str


def choose_backend(target: Target, all_views: Views) -> BackendChoice:
    views = all_views.each
    lack = next(filter(None, (why_no_kernel(view.scene.fields, target.casts) for view in views)), None)
    if target.device.type != "cpu":
        lack = f"there is no kernel for {target.device.type}"
    elif not kernels.enabled:
        lack = f"the kernels are {kernels.description}"
    if lack:
        is_plain = len(views) == 1 and not (views[0].compose.transforms or all_views.window)
        return BackendChoice(TorchBackend(target, is_plain=is_plain), lack)
    backend = CpuBackend(target, is_thread_safe=all(view.compose.is_built_in for view in views))
    return BackendChoice(backend, f"the kernels are built, for {kernels.description}")
