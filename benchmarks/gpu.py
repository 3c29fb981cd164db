"""The CUDA back end on a GPU, beside the torch back end, kornia, and a bare cast as the floor. `make gpu` runs it.

Batches are shuffled, normalised float32 of 256 samples, from data on the device. A time includes drawing the random
parameters. The floor casts as many uint8 values as a batch has to float32. kornia's transforms get batches that one
index has gathered, and its crops resample the whole batch at once. The contenders take turns, and a figure is the
median of the rounds.
"""

import argparse
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice

import torch
from torch import Tensor, nn
from torchvision.models import resnet18

import shrinkpack
from benchmarks.gpu_recipes import BATCH, CLASSES, LARGE, SMALL, Recipe, Shape, recipes, write_pack
from benchmarks.harness.folders import scratch_folder
from benchmarks.harness.options import parser_for
from benchmarks.harness.report import OURS, Report, Row, Table, in_turns
from shrinkpack.loading.backends.choosing import torch_only

TORCH, KORNIA, FLOOR = "The torch back end", "kornia", "The floor: a bare cast"
_KORNIA_BATCHES = 8  # of an epoch, whose time is worked out from theirs

Epoch = Callable[[], Iterable[Sequence[Tensor]]]


class Bench:
    def __init__(self, device: torch.device, batch_size: int, repeats: int, seconds: float) -> None:
        self.device = device
        self.batch_size = batch_size
        self.repeats = repeats
        self.seconds = seconds

    def loader(self, pack: str, spec: str, **options: object) -> shrinkpack.Loader:
        options = {"shuffle": True, "normalize": True, "placement": "device", "drop_last": True, **options}
        return shrinkpack.Loader(pack, batch_size=self.batch_size, augment=spec, device=self.device, **options)

    def now(self) -> float:
        if self.device.type == "cuda":
            torch.cuda.synchronize(self.device)
        return time.perf_counter()

    def each_batch(self, epoch: Epoch) -> float:
        """The median seconds of a batch, over whole epochs."""
        times: list[float] = []
        end = self.now() + self.seconds
        while not times or self.now() < end:
            start = self.now()
            batches = sum(1 for _ in epoch())
            times.append((self.now() - start) / batches)
        return statistics.median(times)

    def race(self, epochs: dict[str, Epoch], scale: float, unit: str) -> list[Row]:
        """After one epoch each, which absorbs starting up. `scale` turns the seconds of a batch into the unit."""

        def turn(name: str) -> Row:
            return Row(name, scale * self.each_batch(epochs[name]), unit)

        for epoch in epochs.values():
            sum(1 for _ in epoch())
        return in_turns([partial(turn, name) for name in epochs], self.repeats)


def _by_kornia(recipe: Recipe, images: Tensor, labels: Tensor, batch_size: int) -> Epoch:
    transform = nn.Sequential(*recipe.kornia()).to(images.device)

    @torch.no_grad()
    def epoch() -> Iterator[Sequence[Tensor]]:
        for rows in torch.randperm(len(images), device=images.device).split(batch_size)[:_KORNIA_BATCHES]:
            yield transform(images[rows].float().mul_(1 / 255)).sub_(0.5).mul_(4), labels[rows]

    return epoch


def _bare_cast(images: Tensor, shape: Shape, batch_size: int) -> Epoch:
    values = batch_size * 3 * shape.side**2
    runs = images.view(-1)[: len(images) // batch_size * values].split(values)
    return lambda: ((run.float(),) for run in runs)


def _recipe_table(bench: Bench, pack: str, shape: Shape, recipe: Recipe, peers: Sequence[str]) -> Table:
    ours, by_torch = bench.loader(pack, recipe.spec), bench.loader(pack, recipe.spec)
    with torch_only():
        assert by_torch.backend == "torch"
    images, labels = ours.dataset.tensors(bench.device)
    epochs: dict[str, Epoch] = {OURS: ours.__iter__, TORCH: by_torch.__iter__}
    if KORNIA in peers:
        epochs[KORNIA] = _by_kornia(recipe, images, labels, bench.batch_size)
    epochs[FLOOR] = _bare_cast(images, shape, bench.batch_size)
    if shape == SMALL:
        rows, work = bench.race(epochs, 1e3 * len(ours), "ms"), f"an epoch of {len(images):,} of {shape}"
    else:
        rows, work = bench.race(epochs, 1e6, "µs"), f"a batch of {shape}"
    rows[0] = replace(rows[0], note=f"the {ours.backend} back end; {_extra_memory(bench, ours)}")
    rows[-1] = replace(rows[-1], note=f"{OURS} takes {1 / rows[-1].ratio:.2f}x this")
    return Table(f"gpu-{shape.side}-{recipe.key}", f"{recipe.title}: {work}", rows)


def _extra_memory(bench: Bench, loader: shrinkpack.Loader) -> str:
    if bench.device.type != "cuda":
        return "its memory is measured only on a GPU"
    torch.cuda.reset_peak_memory_stats(bench.device)
    before, batch_bytes = torch.cuda.memory_allocated(bench.device), 0
    for batch in islice(loader, 4):
        batch_bytes = max(batch_bytes, sum(x.nbytes for x in batch))
        del batch
    extra = torch.cuda.max_memory_allocated(bench.device) - before - 2 * batch_bytes
    return f"{max(extra, 0) / 1e6:,.0f} MB beyond the data, a batch and the one before it"


def training_table(bench: Bench, key: str, title: str, loader: shrinkpack.Loader) -> Table:
    """In bfloat16 and channels last, which makes the step as short as it gets without compiling."""
    model = resnet18(num_classes=CLASSES).to(bench.device, memory_format=torch.channels_last)
    optimiser = torch.optim.SGD(model.parameters(), 0.01, 0.9)

    def train(batches: Iterable[Sequence[Tensor]]) -> Iterator[Sequence[Tensor]]:
        for images, labels in batches:
            with torch.autocast(bench.device.type, torch.bfloat16, enabled=bench.device.type == "cuda"):
                loss = nn.functional.cross_entropy(model(images), labels)
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            yield (loss,)

    ready = list(islice(loader, 8))
    epochs = {"Batches made beforehand": lambda: train(ready[at % len(ready)] for at in range(len(loader)))}
    rows = bench.race(epochs | {OURS: lambda: train(loader)}, 1e3, "ms")
    return Table(key, f"A step of training ResNet-18 {title}", rows, "Ratio")


def _first_batch_table(bench: Bench, pack: str, spec: str) -> Table:
    code = f"""if True:
        import time, torch, shrinkpack
        torch.ones(1, device={str(bench.device)!r}).cpu()
        start = time.perf_counter()
        loader = shrinkpack.Loader({pack!r}, "train", {bench.batch_size}, augment={spec!r}, device="{bench.device}")
        next(iter(loader))[0].cpu()
        print(time.perf_counter() - start)
    """
    seconds = float(subprocess.check_output([sys.executable, "-c", code]))
    row = Row(OURS, seconds, "s", note="with the kernel in the cache, and torch and its device started")
    return Table("gpu-first-batch", f"From making a Loader of {SMALL} to its first batch", [row])


def gpu_parser(doc: str | None) -> argparse.ArgumentParser:
    parser = parser_for(doc, repeats=3)
    parser.add_argument("--device", type=torch.device, default="cuda", help="cpu only tries the benchmark (cuda)")
    parser.add_argument("--batch-size", type=int, default=BATCH, help=f"({BATCH})")
    parser.add_argument("--seconds", type=float, default=0.1, help="the least that a turn lasts (0.1)")
    return parser


def open_bench(args: argparse.Namespace) -> Bench:
    if args.device.type != "cuda":
        print("On the CPU: these are no GPU's figures.")
    elif torch.cuda.is_available():
        print(torch.cuda.get_device_name(args.device))
    else:
        sys.exit("torch finds no GPU. benchmarks.traffic counts launches and bytes without one.")
    torch.backends.cudnn.benchmark = True
    return Bench(args.device, args.batch_size, args.repeats, args.seconds)


def main(argv: Sequence[str] | None = None) -> None:
    parser = gpu_parser(__doc__)
    parser.add_argument("--images", type=int, default=50_000, help="of 32x32; a sixth as many are 256x256 (50,000)")
    parser.add_argument("--peers", nargs="*", choices=[KORNIA], default=[KORNIA], help="(kornia)")
    args = parser.parse_args(argv)
    bench, report = open_bench(args), Report(args.work)
    with scratch_folder(args.work) as scratch:
        packs = {SMALL: write_pack(scratch / "small", SMALL, args.images)}
        packs[LARGE] = write_pack(scratch / "large", LARGE, args.images // 6)
        for shape in (LARGE, SMALL):
            for recipe in recipes(shape):
                report.publish(_recipe_table(bench, packs[shape], shape, recipe, args.peers))
        loader = bench.loader(packs[LARGE], recipes(LARGE)[2].spec, channels_last=True)
        report.publish(training_table(bench, "gpu-training", f"on {LARGE}, with RandAugment", loader))
        report.publish(_first_batch_table(bench, packs[SMALL], recipes(SMALL)[2].spec))


if __name__ == "__main__":
    main()
