import io
import tarfile

import numpy as np
import pytest
from PIL import Image, ImageDraw

from shrinkpack.scanning.duplicates import Similarity, copy_problems, find_copies, surplus
from shrinkpack.scanning.measure import MEASURE
from tests.scanning.scenes import encoded, found, measured, scene


def test_each_kind_of_copy_is_found_and_one_file_is_kept():
    files = {f"train/cat/{seed}.png": encoded(scene(seed)) for seed in range(30)}
    files["train/cat/0 (copy).png"] = files["train/cat/0.png"]
    files["train/cat/1s.jpg"] = encoded(scene(1).resize((100, 70)), "JPEG", quality=60)
    files["test/cat/2.jpg"] = encoded(scene(2), "JPEG")
    files["train/dog/3.png"] = files["train/cat/3.png"]
    sets = find_copies(*measured(files))
    assert sorted(found(copy_problems(sets))) == [
        ("duplicate", ("train/cat/0.png", "train/cat/0 (copy).png")),
        ("duplicate", ("train/cat/3.png", "train/dog/3.png")),
        ("label_conflict", ("train/cat/3.png", "train/dog/3.png")),
        ("near_duplicate", ("test/cat/2.jpg", "train/cat/2.png")),
        ("near_duplicate", ("train/cat/1.png", "train/cat/1s.jpg")),
        ("split_leak", ("test/cat/2.jpg", "train/cat/2.png")),
    ]
    assert set(surplus(sets)) == {"train/cat/0 (copy).png", "train/cat/1s.jpg", "train/cat/2.png", "train/dog/3.png"}


def test_similar_pictures_are_not_copies():
    marked = scene(0)
    ImageDraw.Draw(marked).ellipse((50, 50, 64, 64), "white")
    gray = np.asarray(scene(0, mode="L"), np.int16)[..., None]
    tinted = [Image.fromarray((gray + tint).clip(0, 255).astype(np.uint8)) for tint in ([30, -15, 0], [-30, 15, 0])]
    flat = [Image.new("L", (64, 64), level) for level in (0, 1)]
    images = [scene(0), marked, scene(0).rotate(4), *tinted, *flat]
    assert find_copies(*measured({str(at): encoded(image) for at, image in enumerate(images)})) == []


def test_a_slow_fade_is_not_one_set():
    frames = {f"{at:02}": encoded(Image.blend(scene(0), scene(1), at / 59)) for at in range(60)}
    dropped = surplus(find_copies(*measured(frames)))
    assert dropped
    assert max(abs(int(copy) - int(kept)) for copy, kept in dropped.items()) < 10


def test_many_copies_of_one_picture_are_one_set():
    files = {str(quality): encoded(scene(0), "JPEG", quality=quality) for quality in range(40, 100)}
    assert [len(copies) for copies in find_copies(*measured(files))] == [60]


def test_the_search_is_not_quadratic_when_all_look_alike(monkeypatch):
    count, planted = 10_000, 200
    rng = np.random.default_rng(0)
    shades = rng.normal(128, 30, (16, 16)) + rng.normal(0, 8, (count, 16, 16))
    shades[-planted:] = shades[:planted] + rng.normal(0, 1, (planted, 16, 16))
    measures = np.zeros(count, MEASURE)
    measures["shades"] = shades.clip(0, 255)
    compared, same = [], Similarity.same
    monkeypatch.setattr(Similarity, "same", lambda self, a, b: compared.append(len(a)) or same(self, a, b))
    pairs = Similarity(measures, np.full(count, 500)).pairs(np.arange(count))
    assert pairs.tolist() == [[at, count - planted + at] for at in range(planted)]
    assert sum(compared) < 100 * count


def planted(files, step, change):
    return {f"{id}+": change(Image.open(io.BytesIO(files[id]))) for id in list(files)[::step]}


def test_different_chests_are_not_copies(samples):
    files = {path.name: path.read_bytes() for path in sorted((samples / "xray" / "images").glob("*/*"))}
    copies = planted(files, 12, lambda image: encoded(image.resize((200, 180)), "JPEG", quality=50))
    assert surplus(find_copies(*measured(files | copies))) == {id: id[:-1] for id in copies}


@pytest.mark.parametrize(("side", "quality"), [(32, 60), (64, 80)])
def test_copies_of_tiny_photographs(samples, side, quality):
    with tarfile.open(samples / "cifar10-subset.tar.gz") as archive:
        files = {
            file.name: archive.extractfile(file).read() for file in archive if "/test/" in file.name and file.isfile()
        }
    copies = planted(files, 10, lambda image: encoded(image.resize((side, side)), "JPEG", quality=quality))
    pairs = {frozenset(pair) for pair in surplus(find_copies(*measured(files | copies))).items()}
    assert pairs <= {frozenset((id, id[:-1])) for id in copies}
    assert len(pairs) >= 0.98 * len(copies)
