import inspect
import json
import os
import pydoc
import re
import subprocess
import sys
import typing

import pytest

import shrinkpack
from shrinkpack.commands import COMMANDS
from shrinkpack.options import OPTIONS, flag, options_of
from shrinkpack.options.record import ALL
from tests.support import call, classed, command, draw, flip_a_bit, picture, read, run

pytestmark = pytest.mark.usefixtures("inline")

WRITTEN = {"samples", "decoded", "reused", "skipped", "changed"}
KEYS = {
    "pack": WRITTEN | {"generation"},
    "shrink": WRITTEN,
    "scan": {"samples", "classes", "splits", "problems"},
    "verify": {"ok", "problems"},
}


def as_json(name, *arguments, code=0):
    done = call(name, *arguments, "--json")
    document = json.loads(done.stdout)
    assert done.returncode == code and document["ok"] == (code == 0) and KEYS.get(name, set()) <= document.keys()
    return document


def test_the_whole_job_as_json(src, out, tmp_path):
    assert as_json("scan", classed(src))["classes"] == {"cat": 6, "dog": 6}
    assert as_json("shrink", src, tmp_path / "small", "--size", 8)["decoded"] == 12
    assert as_json("pack", tmp_path / "small", out, "--split", "val=0.3")["generation"] == 1
    assert as_json("info", out)["classes"] == ["cat", "dog"]
    assert as_json("pin", out)["pinned"]
    assert as_json("preview", out, tmp_path / "sheet.png", "--from-split", "val")["split"] == "val"
    assert as_json("verify", out, "--source", tmp_path / "small")["stale"] is False
    flip_a_bit(next(out.glob("shards/*.pt")))
    assert set(as_json("verify", out, code=1)["problems"][0]) == {"kind", "paths", "message"}


def test_failures_are_json_too_with_their_exit_codes(src, out, tmp_path):
    (classed(src) / "cat/bad.png").touch()
    assert [set(skip) for skip in as_json("pack", src, out, code=1)["skipped"]] == [{"path", "reason"}]
    assert as_json("scan", src, "--strict", code=1)["problems"][0]["kind"] == "unreadable"
    assert "--size" in as_json("pack", src, out, "--size", "big", code=2)["error"]
    assert "--sise" in as_json("shrink", src, out, "--sise", 8, code=2)["error"]
    assert "OUT is missing" in as_json("pack", src, code=2)["error"]
    assert "no pack here" in as_json("verify", src, code=1)["problems"][0]["message"]
    assert "cannot write" in as_json("pack", src, src / "cat/bad.png/data", code=74)["error"]


def test_results_go_to_stdout_warnings_to_stderr_and_quiet_is_silent(src, out):
    done = run("pack", classed(src, size=(8, 40)), out, "--size", 8, "--workers", 1)
    assert "12 samples" in done.stdout and "--fit crop" in done.stderr and "\x1b" not in done.stdout + done.stderr
    assert "Recipe: --size 8" in call("pack", src, out).stdout
    done = run("pack", src, out, "--size", 6, "--workers", 1, "--quiet")
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
    done = call("verify", out, "--source", draw(src, "cat/new.png"), "--quiet")
    assert (done.returncode, done.stdout) == (1, "") and "stale" in done.stderr


def test_a_remembered_switch_can_be_switched_off(src, out):
    assert as_json("pack", classed(src), out, "--exact", "--size", 8)["recipe"]["exact"]
    assert as_json("pack", src, out)["recipe"]["exact"]
    assert not as_json("pack", src, out, "--no-exact")["recipe"]["exact"]


@pytest.mark.skipif(os.name == "nt", reason="such names cannot exist there")
def test_names_stay_text_in_a_bare_environment(src, out):
    names = ["[red]x[/red]".replace("/", "|"), "\x1b[2J", os.fsdecode(b"\xff"), "猫"]
    (classed(src, 1, names) / names[1] / "bad\n.png").touch()
    bare = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    for arguments in (
        ("scan", src, "--workers", 1),
        ("pack", src, out, "--on-error", "skip", "--workers", 1),
        ("info", out),
    ):
        done = run(*arguments, env={"LC_ALL": "C"})
        assert done.returncode == 0 and "\x1b" not in done.stdout + done.stderr and "\\x1b[2J" in done.stdout
    assert "[red]x[|red]" in done.stdout and "猫" in done.stdout and len(read(out)) == 4
    assert run("info", out, env=bare).returncode == 0


@pytest.mark.skipif(os.name == "nt", reason="needs a pseudo-terminal")
def test_a_terminal_gets_a_bar_with_the_rate_and_the_time_left(src, out):
    leader, follower = os.openpty()
    environment = {**os.environ, "TERM": "xterm"}
    with subprocess.Popen(command("pack", classed(src), out), stderr=follower, env=environment) as process:
        os.close(follower)
        shown = b""
        while b"left" not in shown:
            shown += os.read(leader, 4096)
    os.close(leader)
    assert process.returncode == 0 and b"Decoding" in shown and b"/s" in shown


@pytest.mark.parametrize("name", ALL)
def test_help_has_examples_and_every_option(name, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    text = call(name, "--help").stdout
    assert "Examples:" in text and f"shrinkpack {name} " in text
    assert all(flag(key) in text for key, option in OPTIONS.items() if option.group and name in option.commands)


@pytest.mark.parametrize(
    ("words", "usage"), [((), "COMMAND [ARGS]..."), (("pack",), "SRC... OUT"), (("precompute",), "PACK OUT")]
)
def test_help_shows_no_python_types(words, usage):
    text = call(*words, "--help").stdout
    assert re.search(r"\[OPTIONS\] (.*\S)", text)[1] == usage
    assert not re.search(r"<(bool|str|list)", text)


def test_the_options_name_the_commands_of_the_table():
    assert tuple(COMMANDS) == ALL


@pytest.mark.parametrize("name", ALL)
def test_each_function_shows_every_keyword_to_help_and_to_editors(name):
    function = getattr(shrinkpack, name)
    named = set(inspect.getfullargspec(function).args) | set(function.__kwdefaults__ or ())
    (typed,) = typing.get_args(function.__annotations__["options"])
    static = typing.get_type_hints(typed)
    expected = set(options_of(name)) - {"model"}  # From Python, that is the argument `function`.
    assert set(static) == expected - named
    assert expected <= set(inspect.signature(function).parameters)
    page = pydoc.render_doc(function, renderer=pydoc.plaintext)
    assert all(f" {key}: " in page for key in expected) and "**options" not in page
    for key, hint in static.items():
        literals = {word for part in typing.get_args(hint) for word in typing.get_args(part) if isinstance(word, str)}
        if literals and hasattr(OPTIONS[key].parse, "words"):
            assert literals - {"none"} == set(OPTIONS[key].parse.words) - {"none"}


def test_an_unknown_keyword_names_the_nearest(src, out):
    with pytest.raises(shrinkpack.UsageError, match=r"no option 'sise'.*Did you mean 'size'"):
        shrinkpack.pack(src, out, sise=8)


def test_version_and_completion():
    assert run("--version").stdout.startswith(f"shrinkpack {shrinkpack.__version__} (kernels: ")
    asking = {"_SHRINKPACK_COMPLETE": "complete_bash", "COMP_WORDS": "shrinkpack pack --str", "COMP_CWORD": "2"}
    assert run(env={**os.environ, **asking}).stdout.split() == ["--stratify"]
    asking |= {"COMP_WORDS": "shrinkpack pack --fit s", "COMP_CWORD": "3"}
    assert run(env={**os.environ, **asking}).stdout.split() == ["stretch", "short"]


def test_the_help_of_pack_leads_with_the_usual_options():
    assert re.findall(r"(?m)^│ (--[\w-]+)", call("pack", "--help").stdout)[:3] == ["--size", "--fit", "--encode"]


def loaded_by(code, *arguments):
    """The heavy packages that a process and its workers import."""
    environment = {**os.environ, "PYTHONPROFILEIMPORTTIME": "1"}
    done = subprocess.run(
        [sys.executable, *code, *map(str, arguments)], capture_output=True, text=True, env=environment
    )
    assert done.returncode == 0, done.stderr[-2000:]
    names = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    return names & {"torch", "torchvision", "numpy", "PIL", "typer"}


def test_nothing_heavy_is_imported_before_it_is_needed(src, out, tmp_path):
    cli = ("-m", "shrinkpack")
    assert loaded_by(cli, "--help") == {"typer"}
    assert "torch" not in loaded_by(cli, "scan", classed(src), "--deep", "--workers", 1)
    assert "torch" not in loaded_by(cli, "shrink", src, tmp_path / "small", "--size", 8, "--workers", 1)
    assert "torch" not in loaded_by(cli, "pack", src, out, "--workers", 1)
    assert "torch" in loaded_by(cli, "pack", src, out, "--augment", "ColorJitter(0.3)")
    assert loaded_by(cli, "pack", src, out) == {"typer"}
    worker = "import shrinkpack.workers.process, shrinkpack.packing.decode"
    assert loaded_by(("-c", worker)) == {"numpy", "PIL"}


def test_the_summary_counts_in_plain_words(src, out):
    (src / "a").mkdir(parents=True, exist_ok=True)
    picture(0).save(src / "a/0.png")
    shrinkpack.pack(src, out, layout="classes", classes=["a", "b"], quiet=True)
    text = call("info", out).stdout
    assert " 1 sample, " in text and "--classes '<2 names>'" in text
