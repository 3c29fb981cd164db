"""What a batch would cost a GPU, counted without one: launches and bytes moved. Needs g++.

The CUDA source is compiled for the CPU with a hook on every load and store. A launch's bytes are the 32-byte sectors
of its tensors that it reads, plus those that it writes, each counted once, as with a perfect cache. For the torch back
end, on meta tensors, a launch is an operation that is no view, and its bytes are those of its inputs and outputs; an
index counts as reading only what it returns. The floor is a bare cast, which reads a byte and writes four for each
value.
"""

import ctypes
from collections.abc import Mapping, Sequence
from pathlib import Path
from unittest.mock import patch

import numpy as np
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import shrinkpack
from benchmarks.gpu_photos import MODERN, USUAL
from benchmarks.gpu_recipes import BATCH, LARGE, SMALL, Shape, recipes, write_pack
from benchmarks.harness.folders import scratch_folder
from benchmarks.harness.options import absolute, parser_for
from benchmarks.harness.report import Report, Row, Table, number
from benchmarks.idle_gpu import Idle, in_place_of_the_kernel
from benchmarks.packers.job import Job
from benchmarks.photo_loaders.recipe import CROP, SHORT
from benchmarks.photos import write_pack as write_photos
from benchmarks.trees import PHOTO
from shrinkpack.kernels.cuda import compiling
from shrinkpack.kernels.cuda.launching import Argument, CpuModule
from shrinkpack.loading import pipeline
from shrinkpack.loading.backends import cuda
from shrinkpack.loading.backends.choosing import BackendChoice
from shrinkpack.loading.decode import launches

_SECTOR = 32
_HOOKS = (
    *("-fsanitize=kernel-address", "--param=asan-instrumentation-with-call-threshold=0"),
    *("--param=asan-stack=0", "--param=asan-globals=0"),
)
_GATHERS = ("index", "index_select", "gather")


class Counter(TorchDispatchMode):
    """Counts what torch does on a device while it is entered."""

    def __init__(self, device: str) -> None:
        super().__init__()
        self.launches = self.bytes = 0
        self._device = device

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **(kwargs or {}))
        name = operation.overloadpacket.__name__
        inputs, outputs = ([x for x in tree_leaves(part) if isinstance(x, Tensor)] for part in ((args, kwargs), result))
        moves_nothing = operation.is_view or "empty" in name or "unsafe" in name
        if not moves_nothing and any(x.device.type == self._device for x in outputs):
            if name in _GATHERS:
                inputs[0] = outputs[0]
            elif name == "index_copy_":
                inputs, outputs = inputs[1:], inputs[2:]
            self.launches += 1
            self.bytes += sum(_distinct_bytes(x) for x in (*inputs, *outputs))
        return result


def _distinct_bytes(x: Tensor) -> int:
    return x.element_size() * int(np.prod([side for side, step in zip(x.shape, x.stride(), strict=True) if step]))


class WatchedModule(CpuModule):
    def __init__(self, source: str, folder: Path) -> None:
        hooks, library = folder / "hooks.o", folder / f"{source}.so"
        compiling.run_cxx(["-O2", "-fPIC", "-c", Path(__file__).with_suffix(".cpp"), "-o", hooks])
        options = *compiling.CPU_OPTIONS, *_HOOKS, "-O1", "-shared", "-fPIC", "-Wl,-Bsymbolic"
        compiling.run_cxx([*options, hooks, "-x", "c++", compiling.FOLDER / source, "-o", library])
        super().__init__(loaded := ctypes.CDLL(str(library)))
        self._watched = (ctypes.c_size_t * 3 * 32).in_dll(loaded, "watched")
        self._count = ctypes.c_int.in_dll(loaded, "watched_count")
        self.bytes = 0

    def launch(self, kernel: str, blocks: int, shared_bytes: int, *arguments: Argument) -> None:
        tensors = [x for x in arguments if isinstance(x, Tensor)]
        marks = [np.zeros(x.nbytes // _SECTOR + 2, np.uint8) for x in tensors]
        for entry, x, own in zip(self._watched, tensors, marks, strict=False):
            entry[:] = x.data_ptr(), x.nbytes, own.ctypes.data
        self._count.value = len(tensors)
        super().launch(kernel, blocks, shared_bytes, *arguments)
        self.bytes += _SECTOR * sum(np.count_nonzero(own & bit) for own in marks for bit in (1, 2))


def launches_of(pack: str, batch_size: int, **options: object) -> float:
    """For each of 64 batches, which at 256 samples are one draw, with the uploads and the gathering of labels."""
    idle, rows = Idle(), [0] * (64 * batch_size)
    loader = shrinkpack.Loader(pack, "train", batch_size, indices=rows, device="meta", placement="device", **options)
    with (
        patch.object(pipeline, "choose_backend", lambda target, *_: BackendChoice(cuda.CudaBackend(target, idle), "")),
        Counter("meta") as counter,
    ):
        batches = sum(1 for _ in loader)
    return (idle.launches + counter.launches) / batches


def _traffic_table(pack: str, shape: Shape, module: WatchedModule, batch_size: int) -> Table:
    rows, floor = [], 5 * batch_size * 3 * shape.side**2
    options = {"batch_size": batch_size, "shuffle": True, "normalize": True, "seed": 0, "placement": "device"}
    for recipe in recipes(shape):
        module.bytes = 0
        with in_place_of_the_kernel(module):
            batches = sum(1 for _ in shrinkpack.Loader(pack, augment=recipe.spec, device="cpu", **options))
        by_torch = shrinkpack.Loader(pack, augment=recipe.spec, device="meta", **options)
        with Counter("meta") as counter:
            sum(1 for _ in by_torch)
        note = (
            f"{number(launches_of(pack, batch_size, augment=recipe.spec))} launches. "
            f"torch: {number(counter.launches / batches)} launches and {number(counter.bytes / batches / floor)}x"
        )
        rows.append(Row(recipe.title, module.bytes / batches / 1e6, "MB", module.bytes / batches / floor, note))
    return Table(f"traffic-{shape.side}", f"Bytes moved for a batch of {batch_size} of {shape}", rows, "÷ the floor")


def _photos_table(job: Job, modules: Mapping[str, WatchedModule], batch_size: int) -> Table:
    """Count for photos that are on the device."""
    write_photos(job)
    rows, floor = [], 5 * batch_size * 3 * CROP**2
    options = {"shuffle": True, "normalize": True, "seed": 0, "device": "cpu", "placement": "device"}
    for title, spec in (("RandomResizedCrop and flip", USUAL), ("With RandAugment and mixing", MODERN)):
        with in_place_of_the_kernel(modules[cuda.SOURCE], modules[launches.SOURCE]):
            chosen = np.arange(batch_size) % len(job.files)
            loader = shrinkpack.Loader(job.out, "train", batch_size, augment=spec, indices=chosen, **options)
            before = sum(module.bytes for module in modules.values())
            list(loader)
            moved = sum(module.bytes for module in modules.values()) - before
        with in_place_of_the_kernel(idle := Idle(modules[launches.SOURCE]), idle):
            loader = shrinkpack.Loader(job.out, "train", batch_size, augment=spec, indices=chosen.repeat(64), **options)
            batches = sum(1 for _ in loader)
        note = f"{number(idle.launches / batches)} launches of the kernels"
        rows.append(Row(title, moved / 1e6, "MB", moved / floor, note))
    return Table("traffic-photos", f"Bytes moved for a batch of {batch_size} photos", rows, "÷ the floor")


def main(argv: Sequence[str] | None = None) -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--batch-size", type=int, default=BATCH, help=f"({BATCH})")
    parser.add_argument("--folder", type=absolute, help="your own class folders of JPEG files, instead of drawn ones")
    args = parser.parse_args(argv)
    report = Report(args.work)
    with scratch_folder(args.work) as scratch:
        modules = {source: WatchedModule(source, scratch) for source in (cuda.SOURCE, launches.SOURCE)}
        for shape, batches in ((LARGE, 1), (SMALL, 11)):
            pack = write_pack(scratch / str(shape.side), shape, batches * args.batch_size)
            report.publish(_traffic_table(pack, shape, modules[cuda.SOURCE], args.batch_size))
        job = Job(args.folder or PHOTO.tree(args.work, args.batch_size), scratch / "photos", SHORT)
        report.publish(_photos_table(job, modules, args.batch_size))


if __name__ == "__main__":
    main()
