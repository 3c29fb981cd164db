"""Records what a release gives for the cases. It must run on that release's source, and never on today's:

git worktree add ../release COMMIT && PYTHONPATH=../release/src python -m tests.golden.record

COMMIT is 23bc2ec for 1.0.0, and 2c9ad1f for 1.1.0.
"""

import json
import pickle
import shutil
import sys
import tempfile
from pathlib import Path
from unittest.mock import patch

import numpy as np

import shrinkpack
from tests.golden import cases, cases_1_1
from tests.support import ROOT, pack, photos


def record_1_0(folder):
    packs = {name: cases.make_pack(folder, name) for name in cases.PACKS}
    for name in cases.KEPT_PACKS:
        keep(packs[name], cases.RECORDED / name)
    (cases.RECORDED / "preprocess.pickle").write_bytes(
        pickle.dumps(shrinkpack.preprocess(packs["masks"], normalize=True))
    )
    batches = {}
    for name, (source, _) in cases.LOADERS.items():
        epoch = cases.second_epoch(cases.make_loader(packs[source], name))
        batches |= {f"{name}.{field}": values for field, values in epoch.items()}
    np.savez_compressed(cases.RECORDED / "batches.npz", **batches)
    sections = {
        "packs": {name: cases.describe_pack(made, name) for name, made in packs.items()},
        "state": cases.state_after_a_batch(cases.make_loader(packs[cases.LOADERS[cases.RESUMED][0]], cases.RESUMED)),
        "shrunk": cases.shrunk_keys(folder / "shrunk"),
    }
    write(cases.RECORDED, sections | interface(folder))


def record_1_1(folder):
    recorded, source = cases_1_1.RECORDED, photos(folder / "raw", masks=folder / "masks")
    with patch("shrinkpack.packing.sharding.SHARD_ROWS", 4):
        for name, options in cases_1_1.PACKS.items():
            pack(source, folder / name, **options | ({"mask": folder / "masks"} if "mask" in options else {}))
        pack(photos(source, 7), folder / "appended")
    for name in cases_1_1.PACKS:
        keep(folder / name, recorded / name)
    prepare = shrinkpack.preprocess(recorded / "png", **cases_1_1.EVALUATION)
    (recorded / "preprocess.pickle").write_bytes(pickle.dumps(prepare))
    batches = {"preprocess.image": prepare(np.arange(900, dtype=np.uint8).reshape(15, 20, 3)).numpy()}
    for name in cases_1_1.LOADERS:
        epoch = cases.second_epoch(cases_1_1.make_loader(name))
        batches |= {f"{name}.{field}": values[-cases_1_1.KEPT_SAMPLES :] for field, values in epoch.items()}
    np.savez_compressed(recorded / "batches.npz", **batches)
    states = {name: cases.state_after_a_batch(cases_1_1.make_loader(name)) for name in cases_1_1.RESUMED}
    write(recorded, {"states": states} | interface(folder))


def keep(made, fixture):
    shutil.copytree(made, fixture, ignore=shutil.ignore_patterns(".*", "generations"), dirs_exist_ok=True)


def interface(folder):
    return {"names": cases.public_names(), "flags": cases.flags(), "results": cases.result_fields(folder / "results")}


def write(recorded, sections):
    for name, section in sections.items():
        lines = ",\n".join(f" {json.dumps(key)}: {json.dumps(value)}" for key, value in section.items())
        (recorded / f"{name}.json").write_text(f"{{\n{lines}\n}}\n")


if __name__ == "__main__":
    if Path(shrinkpack.__file__).is_relative_to(ROOT):
        sys.exit("This is not a release. Put its src folder on PYTHONPATH.")
    with tempfile.TemporaryDirectory() as folder:
        {"1.0.0": record_1_0, "1.1.0": record_1_1}[shrinkpack.__version__](Path(folder))
