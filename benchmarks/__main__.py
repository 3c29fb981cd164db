"""The two main benchmarks, as `make bench` runs them: packing, then loading.

The others are run by name: gpu, gpu_photos, traffic, recipes, photos, policies, slow_steps, sampling, detection,
pasted, agreement, sources, streaming, checksums, copies, precompute, story, large, scale and accuracy. `python -m
benchmarks.peers` installs the heavy peers.
"""

from benchmarks import loading, packing
from benchmarks.harness.options import parser_for

if __name__ == "__main__":
    parser = parser_for(__doc__)
    parser.add_argument("--folder", help="pack your own tree of class folders, instead of the generated ones")
    parser.add_argument("--device", default="cpu", help="where the batches are delivered: cpu, cuda or mps (cpu)")
    args = parser.parse_args()
    work = ["--work", str(args.work)]
    packing.main([*work, "--folder", args.folder] if args.folder else work)
    loading.main([*work, "--device", args.device])
