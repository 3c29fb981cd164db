"""Tars as downloads leave them, and tars on web servers that say little or fail now and then."""

import http.server
import shutil
import subprocess
import tarfile
import threading
from types import SimpleNamespace

import pytest

import shrinkpack
from shrinkpack import DataError, StorageError
from shrinkpack.store import remote
from tests.sources.records import to_tar
from tests.support import classed, column, doubts, encoded, kinds, pack

pytestmark = pytest.mark.usefixtures("inline")


def shard(path, count=50, label=0, seed=""):
    images = (encoded((seed, at), "BMP") for at in range(count))
    return to_tar([{"__key__": f"{seed}{at}", "bmp": bmp, "cls": label} for at, bmp in enumerate(images)], path)


def tree(path, count=50):
    with tarfile.open(path, "w", format=tarfile.GNU_FORMAT) as tar:
        tar.add(classed(path.with_suffix(""), count // 2), ".")
    return path


@pytest.mark.parametrize("write", [shard, tree])
@pytest.mark.parametrize("zeroed", ["tail", "all", *range(4096, 36864, 4096)])
def test_zeros_in_a_tar_are_damage(write, zeroed, out, tmp_path):
    data = bytearray((tar := write(tmp_path / "a.tar")).read_bytes())
    start, end = {"tail": (len(data) // 5, len(data)), "all": (0, len(data))}.get(zeroed) or (zeroed, zeroed + 4096)
    data[start:end] = bytes(end - start)
    tar.write_bytes(data)
    if (write, end) == (tree, 20480):  # two joined tars could look just so
        assert "it is damaged" in doubts(tar, out)["maybe_damaged"]
        return
    with pytest.raises(DataError, match=r"a\.tar: the archive is damaged"):
        pack(tar, out, on_error="skip")


@pytest.mark.skipif(not shutil.which("tar"), reason="needs tar")
@pytest.mark.parametrize("blocks", [1, 20, 126, 2048])
def test_real_padding_and_joined_tars_pass(blocks, src, out, tmp_path):
    classed(src)
    parts = [
        subprocess.check_output(["tar", "-c", "-b", str(blocks), "-f", "-", name], cwd=src) for name in ("cat", "dog")
    ]
    (tmp_path / "joined.tar").write_bytes(b"".join(parts))
    result = pack(tmp_path / "joined.tar", out)
    assert (result.samples, result.warnings) == (12, [])


@pytest.mark.parametrize("empty", ["00000.tar", "00002.tar"])
def test_an_empty_tar_among_good_ones_adds_nothing(empty, out, tmp_path):
    shard(tmp_path / "tars/00001.tar", 4)
    tarfile.open(tmp_path / "tars" / empty, "w").close()
    result = pack(tmp_path / "tars", out)
    assert result.samples == 4 and empty in result.warnings[0].message


@pytest.fixture
def web(tmp_path, monkeypatch):
    """A server of the folder `root`, which sends the time `modified` and first answers `failures` requests with 503."""
    monkeypatch.setattr(remote, "_PAUSES", (0, 0, 0))
    site = SimpleNamespace(root=tmp_path / "www", modified="Mon, 01 Jan 2024 00:00:00 GMT", failures=0)

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            file = site.root / self.path[1:]
            site.failures -= 1
            if site.failures >= 0 or not file.is_file():
                return self.send_error(503 if site.failures >= 0 else 404)
            self.send_response(200)
            self.send_header("Content-Length", file.stat().st_size)
            if site.modified:
                self.send_header("Last-Modified", site.modified)
            self.end_headers()
            self.wfile.write(file.read_bytes() if self.command == "GET" else b"")

        do_HEAD = do_GET

        def log_message(self, *arguments):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        site.url = f"http://127.0.0.1:{server.server_port}"
        yield site
        server.shutdown()


@pytest.mark.parametrize("later", ["Tue, 02 Jan 2024 00:00:00 GMT", None])
def test_a_tar_that_is_relabelled_at_the_same_size_is_read_again(later, web, out):
    web.modified = later and web.modified
    shard(web.root / "a.tar", 4, label=0)
    assert ("no_stamps" in kinds(pack(f"{web.url}/a.tar", out).warnings)) == (later is None)
    shard(web.root / "a.tar", 4, label=1)
    web.modified = later
    assert shrinkpack.verify(out, source=f"{web.url}/a.tar", quiet=True).stale
    pack(f"{web.url}/a.tar", out)
    assert set(column(out, "class").values()) == {"1"}


def test_tars_of_one_name_size_and_time_each_have_their_own_index(web, out):
    for label, split in enumerate(("train", "test")):
        shard(web.root / split / "0.tar", 4, label)
    for size in (4, 8):
        pack(f"{web.url}/{{train,test}}/0.tar", out, size=size, allow="train_copies")
        assert column(out, "class") == {id: str(int(split == "test")) for id, split in column(out, "split").items()}


def test_a_server_that_fails_is_asked_again_or_stops_the_run(web, out):
    shard(web.root / "a.tar", 4, label=1)
    web.failures = 2
    assert pack(f"{web.url}/a.tar", out).classes == ["1"]
    web.failures = 100
    with pytest.raises(StorageError, match="503"):
        pack(f"{web.url}/a.tar", out)


def test_the_hubs_digests_are_stamps():
    infos = [{"blob_id": "a"}, {"blob_id": "b", "lfs": None}, {"blob_id": "b", "lfs": {"sha256": "c"}}]
    stats = [remote._stat({"size": 1, **info}) for info in infos]
    assert len({stat.stamp for stat in stats}) == 3 and all(stat.is_stamped for stat in stats)
