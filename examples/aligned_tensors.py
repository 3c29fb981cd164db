"""Compare two aligned tensors, packed with configs/aligned.toml, a batch at a time on the device.

Run: python examples/aligned_tensors.py data/ distances.pt
"""

import sys

import torch

import shrinkpack


def main(pack: str, result: str) -> None:
    loader = shrinkpack.Loader(pack, batch_size=64, dtype=None)  # unshuffled: in the order of the source
    distances = [(first.float() - other.float()).flatten(1).norm(dim=1).cpu() for first, other in loader]
    torch.save(torch.cat(distances), result)  # row i belongs to row i of both tensors


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2])
