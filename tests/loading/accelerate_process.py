"""One of three processes under the real Accelerate. Rank 0 writes down what it saw."""

import json
import sys
from pathlib import Path

import torch
from accelerate import Accelerator
from accelerate.utils import gather_object
from torch.distributed.device_mesh import init_device_mesh
from torch.utils.data import BatchSampler

import shrinkpack

folder, seen = Path(sys.argv[1]), {}
accelerator = Accelerator(cpu=True)


def make(batch_size=4, **options):
    return shrinkpack.Loader(folder / "pack", batch_size=batch_size, fields=["index"], seed=0, **options)


def schedule(steps):
    optimiser = torch.optim.SGD([torch.nn.Parameter(torch.zeros(1))], 1.0)
    return optimiser, torch.optim.lr_scheduler.LinearLR(optimiser, 1, 0, steps)


def prepared(**options):
    return accelerator.prepare(make(**options).as_dataloader())


def gathered(loader, as_lists=False):
    return [
        int(row) for (rows,) in loader for row in accelerator.gather_for_metrics(rows.tolist() if as_lists else rows)
    ]


for shuffle in (False, True, "shards"):
    seen[f"gathered {shuffle}"] = gathered(loader := prepared(shuffle=shuffle))
seen["samplers"] = [gathered(prepared(sampler=range(count))) for count in (2, 12, 16, 18, 23, 40)]
seen["batch_sampler"] = gathered(prepared(batch_size=1, batch_sampler=BatchSampler(range(18), 4, False)))
seen["irregular"] = gathered(prepared(batch_size=1, batch_sampler=[[0], [1, 2], [3], [4], [5, 6, 7]]), as_lists=True)
photos = shrinkpack.Loader(folder / "photos", batch_size=4, fields=["index"], buckets=[(8, 16), (16, 8)])
seen["buckets"] = gathered(accelerator.prepare(photos.as_dataloader()))

accelerator.gradient_accumulation_steps, seen["synced"] = 3, []
for _ in loader:
    with accelerator.accumulate():
        seen["synced"].append(accelerator.sync_gradients)
accelerator.gradient_accumulation_steps = 1

optimiser, scheduler = accelerator.prepare(*schedule(len(loader)))
scheduler.split_batches, seen["rates"] = True, []  # as the manual's line has it
for _ in loader:
    seen["rates"].append(scheduler.get_last_lr()[0])
    optimiser.step()
    scheduler.step()

seen["refusals"] = []
for refused in (accelerator.prepare(make()), prepared(pad_ranks=False)):
    try:
        next(iter(refused))
    except shrinkpack.UsageError as error:
        seen["refusals"].append(str(error))
seen["on its own"] = sum(1 for _ in make(rank=accelerator.process_index, world_size=accelerator.num_processes))

accelerator.state.device_mesh = init_device_mesh("cpu", (1, 3), mesh_dim_names=("dp_shard", "tp"))
parallel = [prepared(shuffle=True)]
seen["parallel"] = gather_object([[row for (rows,) in each for row in rows.tolist()] for each in parallel])

if accelerator.is_main_process:
    (folder / "seen.json").write_text(json.dumps(seen))
accelerator.wait_for_everyone()
