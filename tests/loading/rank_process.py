"""What each of two gloo processes does for test_ranks.py. Arguments: a folder that holds pack/, and the rank."""

import json
import sys
import warnings
from datetime import timedelta
from itertools import islice
from pathlib import Path

import torch
import torch.distributed as dist

from shrinkpack import Loader, PackError, UsageError
from shrinkpack.loading.rows.mapped import MappedSplit
from tests.loading.handmade import labelled, visited, write_pack


def main(folder, rank):
    pack, seen = folder / "pack", {}

    def make(where=pack, **options):
        return Loader(where, batch_size=4, fields="index", device="cpu", **options)

    def publish(count):
        dist.barrier()
        if rank == 0:
            write_pack(pack, labelled(count), keep=1)
        dist.barrier()

    torch.manual_seed(100 + rank)
    early = make(shuffle=True)
    dist.init_process_group("gloo", (folder / "store").as_uri(), timedelta(seconds=120), world_size=2, rank=rank)
    loader = make(shuffle=True, follow=True)
    seen["ranks"] = [loader.rank, loader.world_size, loader.seed, len(loader), len(early)]
    seen["epochs"] = [visited(loader), visited(loader)]
    seen["early"] = visited(early)
    seen["exact"] = visited(make(pad_ranks=False))
    if rank == 0:  # must wait for nobody
        seen["alone"] = len(visited(make(world_size=1)))

    seen["own seeds"] = visited(make(shuffle=True, seed=rank))
    try:
        make(indices=[rank, 5])
    except UsageError as error:
        seen["own indices"] = str(error)

    seen["divided"] = [visited(make(sampler=each)) for each in (range(rank, 41, 2), iter(range(rank, 41, 2)))]
    seen["undivided"] = visited(make(sampler=torch.utils.data.SubsetRandomSampler(range(16))))

    running = iter(loader)
    list(islice(running, 2))
    states = [loader.state_dict()]
    dist.broadcast_object_list(states)
    resumed = make(shuffle=True)
    resumed.load_state_dict(states[0])
    seen["resumed"] = [visited(resumed), visited(running)]

    # Rank 1 looks just before a publish, and rank 0 just after.
    publish(30)
    stale = [make().dataset._mapped][:rank]
    publish(20)
    latest = MappedSplit.latest
    MappedSplit.latest = lambda self: stale.pop() if stale else latest(self)
    seen["followed"] = [visited(loader), loader.generation]

    publish(10)
    MappedSplit.latest = (lambda self: self) if rank == 1 else latest
    with warnings.catch_warnings(record=True, action="always") as caught:
        seen["lagging"] = [loader.refresh(), loader.generation, str(caught[0].message)]

    def unreadable(self):
        raise PackError("the disk is gone")

    MappedSplit.latest = unreadable if rank == 1 else latest
    try:
        loader.refresh()
    except PackError as error:
        seen["failure"] = str(error)
    MappedSplit.latest = latest
    try:
        make(write_pack(folder / f"own{rank}", labelled(seed=rank)))
    except PackError as error:
        seen["different"] = str(error)
    (folder / f"{rank}.json").write_text(json.dumps(seen))
    dist.barrier()  # gloo can hang if it is closed while it still holds the tensors of a collective
    dist.destroy_process_group()


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
