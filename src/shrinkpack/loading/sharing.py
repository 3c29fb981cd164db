"""How many ranks share this machine's cores and cache."""

import os

import torch

from shrinkpack.loading.ranks import Ranks


def ranks_here() -> int:
    """On this machine, as the launcher says. Without one, torch.distributed's are taken to have a GPU each."""
    for name in ("LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE"):
        if os.environ.get(name, "").isdecimal():
            return max(int(os.environ[name]), 1)
    return min(Ranks.find(None, None).world_size, torch.cuda.device_count() or 1 << 30)
