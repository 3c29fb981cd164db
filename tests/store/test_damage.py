"""`pack` never calls a damaged pack up to date, and never packs from one."""

import json

import pytest

import shrinkpack
from shrinkpack import PackError
from shrinkpack.store import blobs, checksums
from tests.support import classed, draw, flip_a_bit, manifest_of, pack

pytestmark = pytest.mark.usefixtures("inline", "small_shards")


@pytest.mark.parametrize("kind", ["shard", "rows"])
@pytest.mark.parametrize("has_new_file", [False, True])
def test_a_plain_run_repairs_a_flipped_bit(src, out, kind, has_new_file):
    pack(classed(src), out)
    flip_a_bit(min(out.glob(f"shards/{kind}-*")))
    result = pack(draw(src, *["cat/new.png"] * has_new_file), out)
    assert result.changed and result.decoded < 12 and shrinkpack.verify(out).ok
    assert not pack(src, out).changed


def test_a_run_with_nothing_to_do_reads_no_shard(src, out, monkeypatch):
    pack(classed(src), out)
    monkeypatch.setattr(checksums, "check", lambda *_: pytest.fail("a file was read"))
    assert not pack(src, out).changed


def test_an_object_that_was_written_over_is_fetched_once_and_repaired(src, tmp_path, monkeypatch):
    filesystem, url = pytest.importorskip("fsspec").filesystem("memory"), f"memory://{tmp_path.name}"
    pack(classed(src), url)
    shard = filesystem.glob(f"{url}/shards/*.pt")[0]
    content = filesystem.cat_file(shard)
    filesystem.pipe_file(shard, content)
    assert not pack(src, url).changed
    with monkeypatch.context() as patch:
        patch.setattr(blobs, "read_sound", lambda *_: pytest.fail("an object was fetched"))
        assert not pack(src, url).changed
    filesystem.pipe_file(shard, content[::-1])
    assert pack(src, url).changed and shrinkpack.verify(url).ok


def test_a_damaged_pack_is_no_source(src, out, tmp_path):
    pack(classed(src), out)
    sound = manifest_of(out)
    (out / "manifest.json").write_text(json.dumps(sound | {"classes": ["dog", "cat"]}))
    with pytest.raises(PackError, match="has been altered"):
        pack(out, tmp_path / "again")
    (out / "manifest.json").write_text(json.dumps(sound))
    flip_a_bit(min(out.glob("shards/*.pt")))
    with pytest.raises(shrinkpack.ShrinkpackError, match="checksum"):
        pack(out, tmp_path / "again")
