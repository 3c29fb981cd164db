import hashlib
import json

import pytest
import torch
from PIL import Image

import shrinkpack
from tests.support import classed, flip_a_bit, manifest_of, pack

pytestmark = pytest.mark.usefixtures("inline")


def rewrite(out, change):
    """Spoil the tensors, and mend the checksum, as a faulty tool might."""
    manifest = manifest_of(out)
    shard = manifest["splits"]["train"]["shards"][0]
    path = out / shard["path"]
    tensors = torch.load(path, weights_only=True)
    change(tensors)
    torch.save(tensors, path)
    shard.update(sha256=hashlib.sha256(path.read_bytes()).hexdigest(), bytes=path.stat().st_size)
    (out / "manifest.json").write_text(json.dumps(manifest))


@pytest.mark.parametrize(
    ("change", "kind"),
    [
        (lambda t: t["label"].fill_(2), "label_range"),
        (lambda t: t["label"].fill_(-1), "label_range"),
        (lambda t: t["label"].fill_(0), "manifest"),
        (lambda t: t.update(image=t["image"][1:]), "count"),
        (lambda t: t.update(image=t["image"][..., 1:]), "shape"),
        (lambda t: t.update(image=t["image"].float()), "shape"),
        (lambda t: t.pop("label"), "shape"),
    ],
)
def test_tensors_are_checked_against_the_manifest(src, out, change, kind):
    pack(classed(src), out)
    rewrite(out, change)
    assert [problem.kind for problem in shrinkpack.verify(out).problems] == [kind]


def test_each_damaged_shard_is_named(src, out, small_shards):
    pack(classed(src, 12), out)
    victims = sorted(out.glob("shards/*.pt"))[:3]
    for path in victims:
        flip_a_bit(path)
    assert sorted(problem.paths[0] for problem in shrinkpack.verify(out).problems) == [
        f"shards/{p.name}" for p in victims
    ]


def test_info_counts_each_class(src, out):
    pack(classed(classed(src, 5, ("a",)), 2, ("b",)), out, size=8)
    split = shrinkpack.info(out / "manifest.json").splits["train"]
    assert (split["classes"], split["fields"]["image"]) == ({"a": 5, "b": 2}, {"dtype": "uint8", "shape": [1, 8, 8]})


def test_preview_draws_the_samples_and_their_augmented_versions(src, out, tmp_path):
    src.mkdir()
    Image.new("RGB", (8, 8), (200, 0, 0)).save(src / "red.png")
    pack(src, out)

    def colours(**options):
        shrinkpack.preview(out, tmp_path / "sheet.png", **options)
        return {
            colour for count, colour in Image.open(tmp_path / "sheet.png").convert("RGB").getcolors() if count > 5000
        }

    assert (200, 0, 0) in colours() and (100, 0, 0) not in colours()
    assert {(200, 0, 0), (100, 0, 0)} <= colours(augment="ColorJitter(brightness=(0.5, 0.5))")
