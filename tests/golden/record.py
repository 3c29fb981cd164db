"""Records what the release gives for the cases. It must run on the release's source, and never on today's:

git worktree add ../release 23bc2ec && PYTHONPATH=../release/src python -m tests.golden.record
"""

import json
import pickle
import shutil
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

import numpy as np

import shrinkpack
from tests.golden import cases


def record(folder):
    packs = {name: cases.make_pack(folder, name) for name in cases.PACKS}
    for name in cases.KEPT_PACKS:
        shutil.copytree(packs[name], cases.RECORDED / name, ignore=shutil.ignore_patterns(".*"), dirs_exist_ok=True)
    (cases.RECORDED / "preprocess.pickle").write_bytes(
        pickle.dumps(shrinkpack.preprocess(packs["masks"], normalize=True))
    )
    batches = {}
    for name, (pack, _) in cases.LOADERS.items():
        epoch = cases.second_epoch(cases.make_loader(packs[pack], name))
        batches |= {f"{name}.{field}": values for field, values in epoch.items()}
    np.savez_compressed(cases.RECORDED / "batches.npz", **batches)
    loader = cases.make_loader(packs[cases.LOADERS[cases.RESUMED][0]], cases.RESUMED)
    loader.set_epoch(1)
    next(iter(loader))
    sections = {
        "packs": {name: cases.describe_pack(pack, name) for name, pack in packs.items()},
        "state": loader.state_dict(),
        "shrunk": cases.shrunk_keys(folder / "shrunk"),
        "names": cases.public_names(),
        "flags": cases.flags(),
        "results": cases.result_fields(folder / "results"),
    }
    for name, section in sections.items():
        lines = ",\n".join(f" {json.dumps(key)}: {json.dumps(value)}" for key, value in section.items())
        (cases.RECORDED / f"{name}.json").write_text(f"{{\n{lines}\n}}\n")


if __name__ == "__main__":
    if find_spec("shrinkpack.kernels"):
        sys.exit("This is not the release. Put its src folder on PYTHONPATH.")
    with tempfile.TemporaryDirectory() as folder:
        record(Path(folder))
