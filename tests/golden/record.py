"""Records what a release stores. Add the release to `cases.RELEASES`, and run this once on its own source:

git worktree add ../release COMMIT && PYTHONPATH=../release/src python -m tests.golden.record
"""

import json
import pickle
import re
import shutil
import sys
import tempfile
from pathlib import Path
from unittest.mock import patch

import torch
from PIL import Image

import shrinkpack
from tests.golden import cases, names, sources
from tests.support import ROOT

RELEASE = shrinkpack.__version__
CHECKOUT = Path(shrinkpack.__file__).parents[2]
SHARDING = "shrinkpack.pipeline.packing.sharding" if RELEASE == "1.0.0" else "shrinkpack.packing.sharding"
NOT_SHOWN = {"combine batch_sampler", "combine sampler", "profile loader"}  # the manual's words mean something else


def record_packs(folder):
    (folder / "jpeg-files").mkdir()
    for i in range(cases.SAMPLES + 1):
        Image.fromarray(sources.pixels(i, (24, 32, 3))).save(folder / "jpeg-files" / f"{i}.jpg")
    for name in cases.known_to(RELEASE, cases.PACKS):
        with patch(f"{SHARDING}.SHARD_ROWS", 4):
            if name == "appended":
                cases.pack(folder, name, count=7)
            cases.pack(folder, name)
        shutil.rmtree(folder / f"{name}-source")
        for private in (folder / name).glob(".*"):  # locks, and notes on this machine's files
            private.unlink()
        torch.save(cases.contents(folder / name), folder / f"{name}.contents.pt")


def record_states(folder):
    for name in cases.known_to(RELEASE, cases.LOADERS):
        loader = cases.loader(folder, name)
        loader.set_epoch(1)
        batches = iter(loader)
        next(batches)
        saved = {"state": loader.state_dict(), "rest": cases.rows(batches), "next_epoch": cases.rows(loader)}
        torch.save(saved, folder / f"{name}.state.pt")


def record_preprocesses(folder):
    for name in cases.known_to(RELEASE, cases.PREPROCESSES):
        _, pack, arguments = cases.PREPROCESSES[name]
        prepare = shrinkpack.preprocess(folder / pack, **arguments)
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(prepare))
        torch.save(prepare(cases.NEW_IMAGE), folder / f"{name}.prepared.pt")


def record_names(folder):
    """Keep the names and keywords that the release's manual shows as code."""
    pages = [page for page in (CHECKOUT / "README.md", *CHECKOUT.glob("docs/*.md")) if page.name != "architecture.md"]
    code = re.findall(r"(?s)```.*?```|`.*?`", "\n".join(page.read_text() for page in pages))
    shown = set(re.findall(r"--[\w-]+|\w+", " ".join(code)))
    shown |= {f"--no-{word[2:]}" for word in shown if word.startswith("--")}
    lines = []
    for name, parameters in names.listed(folder).items():
        if name.split()[-1] in shown and name not in NOT_SHOWN:
            kept = [p for p in parameters if p[0] in shown or p[1] == "POSITIONAL_OR_KEYWORD"]
            lines.append(f" {json.dumps(name)}: {json.dumps(kept)}")
    (cases.RECORDED / "names.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    if CHECKOUT == ROOT:
        sys.exit("This is not a release. Put its src folder on PYTHONPATH.")
    with tempfile.TemporaryDirectory() as temporary:
        record_packs(Path(temporary))
        record_states(Path(temporary))
        record_preprocesses(Path(temporary))
        shutil.make_archive(cases.RECORDED / RELEASE, "gztar", temporary, owner="root", group="root")
        if max(cases.RELEASES) == RELEASE:
            record_names(Path(temporary, "names"))
