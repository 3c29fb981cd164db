import pytest

from shrinkpack import UsageError
from shrinkpack.options import resolve

TEXT = """src = "raw"
out = "data"
size = 32
stratify = true
deep = true
[pack]
split-seed = 7
[pack.split]
val = 0.1
"""


def load(tmp_path, content, command="pack", **given):
    path = tmp_path / "recipe.toml"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return resolve(command, {"config": path, **given})


@pytest.mark.parametrize(
    "content",
    [
        TEXT,
        TEXT.encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        TEXT.replace("\n", "\r\n"),
        TEXT.replace("\n", "\r"),
        TEXT.replace("size", "Size"),
        TEXT.replace("32", '"32"'),
    ],
)
def test_a_config_is_read_however_it_was_saved(tmp_path, content):
    options = load(tmp_path, content)
    assert (options.size, options.split, options.split_seed, options.stratify) == ((32, 32), {"val": 0.1}, 7, True)
    assert (options.src, options.out) == ((str(tmp_path / "raw"),), str(tmp_path / "data"))


def test_flags_win_and_each_command_takes_its_own_keys(tmp_path):
    assert load(tmp_path, TEXT, size=8).size == (8, 8)
    scan = load(tmp_path, TEXT, "scan")
    assert (scan.deep, scan.split_seed, scan.out) == (True, 0, "")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("sise = 32", "unknown key 'sise'. Did you mean 'size'"),
        ("[pakc]\nsize = 32", "Did you mean 'pack'"),
        ("[pack]\ndeep = true", r"unknown key 'deep' in \[pack\]"),
        ('size = "big"', "size = 'big'"),
        ("size = ", "not valid TOML"),
        ("size = 8\nstratify = True", "not valid TOML.*line 2.*lower case"),
        ("size = 8\n\nfit = “crop”", "not valid TOML.*line 3.*straight quotes"),
        ('src = "data\\train"', "backslash"),
        ("split-seed = 1\nsplit_seed = 2", "twice"),
    ],
)
def test_a_bad_config_names_the_file_and_the_cause(tmp_path, content, message):
    with pytest.raises(UsageError, match=f"recipe.toml.*{message}"):
        load(tmp_path, content, src="a", out="b")
