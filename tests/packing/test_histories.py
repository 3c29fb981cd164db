"""Random histories of a source, against a model: no held-out image reaches train, and none is lost, without a stop."""

import random
import shutil
from collections import Counter

import numpy as np
import pytest
from PIL import Image

import shrinkpack
from tests.support import draw, pack, read

pytestmark = pytest.mark.usefixtures("inline")

CLASSES = ("cat", "dog", "eel")
OPTIONS = ({}, {"stratify": True}, {"group_from": r"p(\d+)_"}, {"append": True})


class World:
    """A source of class folders on two disks, perhaps beside a test split of its own."""

    def __init__(self, rng, src, has_test):
        self.rng, self.src, self.made = rng, src, 0
        self.splits = ["train"] * 9 + ["test"] * has_test
        self.unmounted = []
        for _ in range(70):
            self.add()

    def files(self):
        return sorted(self.src.rglob("*.png"))

    def new_path(self, split):
        """Patients, whose numbers begin the names, never lie in two of the source's splits."""
        self.made += 1
        patient = self.rng.randrange(40) + 100 * (split == "test")
        path = self.src / split / self.rng.choice(CLASSES) / f"disk{self.made % 2}" / f"p{patient}_{self.made}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def add(self):
        path = self.new_path(self.rng.choice(self.splits))
        draw(path.parent, path.name, size=(16, 16))

    def copy(self):
        shutil.copy(self.rng.choice(self.files()), self.new_path("train"))

    def rename(self):
        path = self.rng.choice(self.files())
        self.rng.choice([shutil.move, lambda old, new: (shutil.copy(old, new), old.unlink())])(
            path, self.new_path(path.relative_to(self.src).parts[0])
        )

    def relabel(self):
        path = self.rng.choice(self.files())
        (folder := path.parents[2] / self.rng.choice(CLASSES) / path.parent.name).mkdir(parents=True, exist_ok=True)
        path.rename(folder / path.name)

    def remove(self):
        self.rng.choice(self.files()).unlink()

    def unmount(self):
        for folder in list(self.src.glob(self.rng.choice(["*/*/disk0", "*/eel", "test", "train/cat/disk1"]))):
            self.unmounted.append((folder, folder.rename(self.src.parent / f"away{len(self.unmounted)}")))

    def mount(self):
        while self.unmounted:
            folder, away = self.unmounted.pop()
            shutil.copytree(away, folder, dirs_exist_ok=True)
            shutil.rmtree(away)

    def pictures(self):
        """The pixels of each file, as Pillow reads them, with its label and the split that the source gives it."""
        parts = {path: path.relative_to(self.src).parts for path in self.files()}
        return [(np.asarray(Image.open(path)).tobytes(), label, split) for path, (split, label, *_) in parts.items()]


def packed(out):
    return [(sample["image"].tobytes(), sample["class"], sample["split"]) for sample in read(out).values()]


def pictures_in(out, rows):
    loader = shrinkpack.Loader(out, "train", 500, indices=rows, dtype=None)
    return {row.tobytes() for images, _ in loader for row in images.numpy()}


@pytest.mark.parametrize("seed", range(8))
def test_no_history_leaks_or_loses_without_a_stop(src, out, seed, small_shards):
    rng = random.Random(seed)
    world = World(rng, src, has_test=seed >= 4)
    pack(src, out, split="val=0.3", **OPTIONS[seed % 4])
    drawn_out = {image for image, _, split in packed(out) if split == "val"}
    stops = 0
    for turn in range(10):
        before, manifest = packed(out), (out / "manifest.json").read_bytes()
        folds = list(shrinkpack.PackDataset(out).folds(3))
        for edit in rng.choices(
            [world.add, world.copy, world.rename, world.relabel, world.remove], k=rng.randint(1, 6)
        ):
            edit()
        if turn % 3 == 1:
            world.unmount()
        try:
            pack(src, out, keep=3)
        except shrinkpack.DataError as error:
            assert error.doubts and (out / "manifest.json").read_bytes() == manifest
            stops += 1
        else:
            after, source = packed(out), world.pictures()
            train = {image for image, _, split in after if split == "train"}
            drawn_out |= {image for image, _, split in after if split == "val"}
            assert train.isdisjoint(drawn_out | {image for image, _, split in after if split == "test"})

            # The pack is the source, but for train's copies of test images.
            tested = {image for image, _, split in source if split == "test"}
            wanted = [(image, label) for image, label, split in source if split == "test" or image not in tested]
            assert sorted((image, label) for image, label, _ in after) == sorted(wanted)

            present = {image for image, *_ in source}
            counts = Counter(split for *_, split in before)
            for split, lost in Counter(split for image, _, split in before if image not in present).items():
                assert lost <= max(5, counts[split] / 10) and split in {each for *_, each in after}

        # Folds that were made before the update still hold no image on both sides, and still cover their train.
        trained, held_out = (pictures_in(out, rows) for rows in rng.choice(folds))
        assert trained.isdisjoint(held_out)
        assert trained | held_out == {image for image, _, split in before if split == "train"}
        world.mount()
    assert stops
