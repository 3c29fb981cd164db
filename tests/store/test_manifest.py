import json
import random

import pytest

import shrinkpack
from shrinkpack import PackError
from shrinkpack.store.manifest import manifest_bytes, parse_manifest
from tests.support import call, classed, manifest_of, pack, snapshot

pytestmark = pytest.mark.usefixtures("inline")


def first_shard(document):
    return document["splits"]["train"]["shards"][0]


MALFORMED = {
    "cut short": (lambda d: json.dumps(d)[:200], "not valid JSON"),
    "foreign": (lambda d: '{"name": "my-web-app"}', "not a shrinkpack manifest"),
    "a list": (lambda d: "[]", "not a shrinkpack manifest"),
    "newer": (lambda d: d.update(format_version=5), "Upgrade shrinkpack"),
    "parent path": (lambda d: first_shard(d).update(path="shards/../../secret.pt"), "leads outside"),
    "absolute path": (lambda d: first_shard(d).update(path="/etc/passwd"), "leads outside"),
    "backslash path": (lambda d: first_shard(d)["rows"].update(path="shards/..\\..\\x"), "leads outside"),
    "wrong count": (lambda d: d["splits"]["train"].update(count=5), "count 5, but its shards hold 12"),
    "class twice": (lambda d: d.update(classes=["a", "a"]), "listed twice"),
    "wrong statistics": (lambda d: d.update(mean=[0.1, 0.2], std=[1, 1]), "statistics"),
}


@pytest.mark.parametrize("kind", MALFORMED)
def test_every_reader_refuses_a_bad_manifest_and_leaves_it(src, out, tmp_path, kind):
    pack(classed(src), out)
    spoil, cause = MALFORMED[kind]
    document = manifest_of(out)
    (out / "manifest.json").write_text(spoil(document) or json.dumps(document))
    before = snapshot(out)
    for attempt in (
        lambda: pack(src, out),
        lambda: pack(src, out, fresh=True, repair=True),
        lambda: pack(out, tmp_path / "other"),
        lambda: pack(src, tmp_path / "other", like=out),
        lambda: shrinkpack.info(out),
        lambda: shrinkpack.pin(out),
        lambda: shrinkpack.preview(out, tmp_path / "sheet.png"),
        lambda: shrinkpack.preprocess(out),
        lambda: shrinkpack.PackDataset(out),
        lambda: shrinkpack.Loader(out),
    ):
        with pytest.raises(PackError, match=cause):
            attempt()
    result = shrinkpack.verify(out)
    assert not result.ok and cause in result.problems[0].message
    assert snapshot(out) == before


def test_the_command_exits_1_on_a_bad_manifest(out):
    out.mkdir()
    (out / "manifest.json").write_bytes(b"\xff\x00")
    assert call("info", out).returncode == 1


def test_any_change_is_read_or_refused_and_never_crashes(src, out):
    pack(classed(src), out, split="val=0.3", augment="RandomHorizontalFlip()", copies=2)
    data = (out / "manifest.json").read_bytes()
    assert manifest_bytes(parse_manifest(data, "m")) == data
    rng, refused = random.Random(1), 0
    for _ in range(1500):
        document = node = json.loads(data)
        while True:
            key = rng.choice(list(node) if isinstance(node, dict) else range(len(node)))
            if not isinstance(node[key], dict | list) or not node[key] or rng.random() < 0.2:
                break
            node = node[key]
        if rng.random() < 0.2:
            del node[key]
        else:
            node[key] = rng.choice([None, True, -1, 0, 10**400, 1.5, float("nan"), "", "..", [], [[]], {}, {"a": 1}])
        try:
            manifest = parse_manifest(json.dumps(document).encode(), "m")
        except PackError:
            refused += 1
        else:
            assert all(blob.path.startswith("shards/") and ".." not in blob.path for blob in manifest.blobs())
            assert manifest.count == 12
    assert refused > 700
