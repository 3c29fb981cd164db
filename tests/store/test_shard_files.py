import io
import zipfile

import numpy as np
import pytest
import torch

from shrinkpack.fields import ITEM_BYTES, Field
from shrinkpack.store.shard import shard_arrays, shard_parts


@pytest.mark.parametrize("dtype", ITEM_BYTES)
@pytest.mark.parametrize("shape", [(), (5,), (3, 4, 2), (2, 1, 3, 2)])
def test_torch_reads_what_was_written(tmp_path, dtype, shape):
    values = (np.random.default_rng(0).random((7, *shape)) * 100).astype(dtype)
    content = b"".join(shard_parts({"image": values, "label": np.arange(7)}))
    (tmp_path / "shard.pt").write_bytes(content)
    for mmap in (False, True):
        tensors = torch.load(tmp_path / "shard.pt", weights_only=True, mmap=mmap)
        assert list(tensors) == ["image", "label"]
        np.testing.assert_array_equal(tensors["image"].numpy(), values, strict=True)
        assert tensors["image"].is_contiguous() and tensors["label"].tolist() == list(range(7))
    assert zipfile.ZipFile(io.BytesIO(content)).testzip() is None
    np.testing.assert_array_equal(shard_arrays(content, {"image": Field("array", dtype, shape)}, 7)["image"], values)


def test_the_bytes_depend_on_the_values_alone():
    values = np.arange(48, dtype=np.uint16).reshape(4, 3, 4)
    alike = [values, np.asfortranarray(values), values.astype(">u2"), np.repeat(values, 2, axis=0)[::2]]
    assert len({b"".join(shard_parts({"image": array})) for array in alike}) == 1
