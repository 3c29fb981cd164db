"""A Loader over features: their dtypes, their variants and their shapes, in every placement."""

import pickle
from collections import Counter

import numpy as np
import pytest
import torch
from PIL import Image

import shrinkpack
from shrinkpack import Loader, PackDataset, UsageError
from tests.precomputing.functions import MIRROR, Net, precompute, stored
from tests.support import PHOTO_SIZES, manifest_of, pack, photos

pytestmark = pytest.mark.usefixtures("inline")

PLACEMENTS = ("device", "host", "disk")
BUCKETS = [(16, 16), (8, 24), (24, 16), (64, 8)]  # no photo is near to the last


def encode(images):
    return {
        "latents": torch.nn.functional.avg_pool2d(images, 4).bfloat16(),
        "codes": (images[:, 0, 0, :3] * 255).byte(),
    }


@pytest.fixture
def latents(src, out, features, small_shards):
    pack(photos(src, 12, "png"), out, encode="png", split="val=0.25", stratify=True)
    precompute(encode, out, features, buckets=BUCKETS, variants=[None, MIRROR], version=1, batch_size=5)
    return features


def epoch(pack, split="train", **options):
    options = {"shuffle": True, "seed": 0, "device": "cpu", "fields": ["latents", "codes", "index"], **options}
    return Loader(pack, split, options.pop("batch_size", 3), **options)


def variants_drawn(loader, out):
    """Which stored variant each sample of an epoch is. A row that is none of them fails."""
    latents, codes, ids, drawn = (
        stored(out, "latents"),
        stored(out, "codes"),
        PackDataset(out, loader.dataset.split).ids,
        [],
    )
    for batch in loader:
        assert [part.dtype for part in batch] == [torch.bfloat16, torch.uint8, torch.int64]
        for latent, code, row in zip(*(part.cpu() for part in batch), strict=True):
            variant = [torch.equal(latent, each) for each in latents[ids[row]]].index(True)
            assert torch.equal(code, codes[ids[row]][variant])
            drawn.append((ids[row], variant))
    return drawn


def test_each_latent_has_the_shape_and_the_pixels_of_its_bucket(src, out, latents):
    for id, rows in stored(latents, "latents").items():
        height, width = PHOTO_SIZES[int(id[4:-4]) % len(PHOTO_SIZES)]
        bucket = min(BUCKETS, key=lambda size: abs(np.log(size[0] / size[1] * width / height)))
        scale = max(bucket[0] / height, bucket[1] / width)
        image = Image.open(src / id).resize((round(width * scale), round(height * scale)), Image.BILINEAR)
        top, left = round((image.height - bucket[0]) / 2), round((image.width - bucket[1]) / 2)
        image = torch.tensor(np.asarray(image)).permute(2, 0, 1)[
            None, :, top : top + bucket[0], left : left + bucket[1]
        ]
        expected = encode(image / 255)["latents"][0]
        torch.testing.assert_close(rows, [expected, expected.flip(-1)][: len(rows)], atol=0.02, rtol=0)
    assert manifest_of(latents)["splits"]["train"]["fields"][0]["shape"] == [3, 0, 0]
    assert shrinkpack.verify(latents, source=out, device="cpu").ok
    assert precompute(encode, out, latents, buckets=BUCKETS[:3], variants=[None, MIRROR], version=1).computed == 0


@pytest.mark.parametrize("options", [{}, {"indices": [17, 2, 3, 9, 11]}, {"batch_size": 1}, {"shuffle": "shards"}])
def test_every_placement_gives_the_same_batches_of_one_shape(latents, options):
    first, *others = (variants_drawn(epoch(latents, placement=each, **options), latents) for each in PLACEMENTS)
    assert others == [first, first]
    assert len(dict(first)) == len(first) == len(options.get("indices", range(18)))


@pytest.mark.gpu
@pytest.mark.parametrize("placement", PLACEMENTS)
def test_a_gpu_gets_the_same_batches(latents, placement):
    on_gpu = epoch(latents, device="cuda", placement=placement)
    assert variants_drawn(on_gpu, latents) == variants_drawn(epoch(latents), latents)


def test_a_variant_is_drawn_for_each_sample_in_each_epoch(latents):
    loader = epoch(latents, shuffle=False)
    epochs = [variants_drawn(loader, latents) for _ in range(20)]
    assert len(set(map(tuple, epochs))) == 20
    assert len({drawn for each in epochs for drawn in each}) == 2 * 18
    assert 140 < Counter(variant for each in epochs for _, variant in each)[1] < 220


def test_a_state_and_a_pickle_resume_with_the_same_variants(latents):
    whole, loader = variants_drawn(epoch(latents), latents), epoch(latents)
    taken = len(next(iter(loader))[0])
    resumed = pickle.loads(pickle.dumps(epoch(latents)))
    resumed.load_state_dict(loader.state_dict())
    assert variants_drawn(resumed, latents) == whole[taken:]


def test_ranks_and_joined_splits_see_each_sample_once(latents):
    loaders = [epoch(latents, ["train", "val"], rank=rank, world_size=2) for rank in range(2)]
    assert len(loaders[0]) == len(loaders[1])
    assert sorted(id for loader in loaders for id, _ in variants_drawn(loader, latents)) == sorted(
        stored(latents, "codes")
    )


def test_a_held_out_fold_is_never_augmented(out, latents):
    (_, held_out), _ = PackDataset(latents).folds(2)
    loader = epoch(latents, indices=held_out, shuffle=False)
    assert {variant for _ in range(3) for _, variant in variants_drawn(loader, latents)} == {0}
    precompute(encode, out, latents, buckets=BUCKETS, variants=[MIRROR], version=1)
    with pytest.raises(UsageError, match="None among the variants"):
        epoch(latents, indices=PackDataset(latents).folds(2)[0][1], shuffle=False)


def test_no_batch_mixes_shapes(latents):
    for attempt in (
        lambda: epoch(latents, weights="balanced"),
        lambda: list(epoch(latents, shuffle=False, batch_size=18, sampler=range(18))),
        lambda: PackDataset(latents).tensors(),
    ):
        with pytest.raises(UsageError, match="differ in shape"):
            attempt()


def test_a_url_is_read_like_a_folder(out, latents, tmp_path):
    for number, options in enumerate([{"buckets": BUCKETS, "variants": [None, MIRROR]}, {"buckets": BUCKETS[:1]}]):
        url = f"memory://{tmp_path.name}/{number}"
        precompute(encode, out, url, version=2, **options)
        precompute(encode, out, folder := tmp_path / f"folder{number}", version=2, **options)
        remote, local = (epoch(each, shuffle="shards", cache_dir=tmp_path / "cache") for each in (url, folder))
        torch.testing.assert_close(list(remote), list(local))


def test_packs_of_different_functions_are_not_read_as_one(data, tmp_path):
    packs = [tmp_path / name for name in "abc"]
    for seed, out in zip((0, 0, 1), packs, strict=True):
        precompute(Net(seed), data, out)
    assert sum(len(x) for x, _ in Loader(packs[:2], batch_size=5, device="cpu")) == 32
    with pytest.raises(UsageError, match="different functions"):
        Loader(packs[1:])
