"""The README and the manual: their examples run, their links hold, and they cover every option."""

import os
import re
import shlex
import subprocess
import sys
import warnings

import pytest

from shrinkpack.cli.app import _run
from shrinkpack.options import OPTIONS, flag
from tests.boxes import painted
from tests.support import ROOT, classed, draw, pack

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page):
    return re.findall(r"(?ms)^```(python|sh)\n(.*?)^```", page.read_text())


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda page: page.name)
@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
def test_the_examples_run(page, tmp_path, monkeypatch, inline, capfd):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(warnings, "showwarning", warnings.showwarning)
    pack(classed("raw", 20, size=(64, 64), mode="RGB"), "data", size=32, split="val=0.25")
    for split in ("train2017", "val2017"):
        truth = painted.paint(f"coco/{split}", [f"{split}_{number}.jpg" for number in range(4)])
        painted.save(f"coco/annotations/instances_{split}.json", painted.coco(truth))
    birds = {"images": "1 a/0.png\n2 b/0.png", "image_class_labels": "1 1\n2 2", "train_test_split": "1 1\n2 0"}
    for name, text in (birds | {"classes": "1 Auk\n2 Booby"}).items():
        painted.save(f"birds/{name}.txt", text)
    draw("birds/images", "a/0.png", "b/0.png")
    namespace = {}
    for language, code in blocks(page):
        if language == "python":
            exec(code, namespace)
        for line in code.splitlines() if language == "sh" else ():
            if line.startswith("shrinkpack "):
                assert _run(shlex.split(line, comments=True)[1:]) == 0, line
    namespace.clear()
    assert "Traceback" not in capfd.readouterr().err


def test_the_loaders_page_ends_in_silence_as_a_script(tmp_path, inline):
    pack(classed(tmp_path / "raw", 20, size=(64, 64), mode="RGB"), tmp_path / "data", size=32, split="val=0.25")
    script = "".join(code for language, code in blocks(ROOT / "docs/loader.md") if language == "python")
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_and_flags_exist(page):
    text = page.read_text()
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / path if path else page
        assert os.path.exists(target), path
        headings = re.findall(r"(?m)^#+ (.*)", target.read_text()) if anchor else ()
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
    commands = " ".join(re.findall(r"(?m)^shrinkpack .*", text))
    assert set(re.findall(r" (--[\w-]+)", commands)) <= set(map(flag, OPTIONS))


def test_every_option_and_page_is_listed():
    reference = (ROOT / "docs/commands.md").read_text()
    for name, option in OPTIONS.items():
        assert not option.group or re.search(rf"`{flag(name)}[ `].*{re.escape(option.description)}", reference), name
    readme = PAGES[0].read_text()
    assert all(f"docs/{page.name}" in readme for page in PAGES[1:])
