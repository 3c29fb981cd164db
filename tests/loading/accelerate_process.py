"""One of three processes under the real Accelerate. Rank 0 writes down what it saw."""

import json
import sys
import warnings
from pathlib import Path

import torch
from accelerate import Accelerator
from accelerate.utils import gather_object
from torch.distributed.device_mesh import init_device_mesh

import shrinkpack

folder, seen = Path(sys.argv[1]), {}
accelerator = Accelerator(cpu=True)


def make(**options):
    return shrinkpack.Loader(folder / "pack", batch_size=4, fields=["index"], seed=0, **options)


def schedule(steps):
    optimiser = torch.optim.SGD([torch.nn.Parameter(torch.zeros(1))], 1.0)
    return optimiser, torch.optim.lr_scheduler.LinearLR(optimiser, 1, 0, steps)


for shuffle in (False, True, "shards"):
    loader = accelerator.prepare(make(shuffle=shuffle))
    seen[f"gathered {shuffle}"] = torch.cat([accelerator.gather_for_metrics(rows) for (rows,) in loader]).tolist()

accelerator.gradient_accumulation_steps, seen["synced"] = 3, []
for _ in loader:
    with accelerator.accumulate():
        seen["synced"].append(accelerator.sync_gradients)
accelerator.gradient_accumulation_steps = 1

loader = make()
optimiser, scheduler, loader = accelerator.prepare(*schedule(len(loader)), loader)
try:
    next(iter(loader))
except shrinkpack.UsageError as error:
    seen["refusal"] = str(error)

scheduler.split_batches, seen["rates"] = True, []  # as that message's line has it
for _ in loader:
    seen["rates"].append(scheduler.get_last_lr()[0])
    optimiser.step()
    scheduler.step()

scheduler.split_batches = False
with warnings.catch_warnings(record=True) as caught:
    seen["unprepared"] = sum(1 for _ in make()), len(caught)

adapter = accelerator.prepare(make(shuffle=True).as_dataloader())
seen["adapter"] = torch.cat([accelerator.gather_for_metrics(rows) for (rows,) in adapter]).tolist()

seen["uneven"] = []
for uneven in (make(pad_ranks=False), make(pad_ranks=False).as_dataloader()):
    try:
        [accelerator.gather_for_metrics(rows) for (rows,) in accelerator.prepare(uneven)]
    except shrinkpack.UsageError as error:
        seen["uneven"].append(str(error))

accelerator.state.device_mesh = init_device_mesh("cpu", (1, 3), mesh_dim_names=("dp_shard", "tp"))
parallel = accelerator.prepare(make(shuffle=True), make(shuffle=True).as_dataloader())
seen["parallel"] = gather_object([[row for (rows,) in each for row in rows.tolist()] for each in parallel])

if accelerator.is_main_process:
    (folder / "seen.json").write_text(json.dumps(seen))
accelerator.wait_for_everyone()
