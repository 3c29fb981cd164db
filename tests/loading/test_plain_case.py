"""A plain batch enters no module of a feature that is off."""

import sys
from pathlib import Path

import shrinkpack
from shrinkpack import Loader

FEATURES = "augment boxes encoded adapters decode slow lowering views annotations marking photos sizes saved agreement"


def test_a_plain_batch_runs_no_code_of_other_features(pack, monkeypatch):
    monkeypatch.delitem(sys.modules, "accelerate", raising=False)  # Other tests import it.
    root, entered = str(Path(shrinkpack.__file__).parent), set()

    def note(frame, event, _):
        if event == "call" and frame.f_code.co_filename.startswith(root):
            entered.add(Path(frame.f_code.co_filename).relative_to(root).as_posix())

    sys.setprofile(note)
    try:
        next(iter(Loader(pack, batch_size=4, shuffle=True, normalize=True, device="cpu")))
    finally:
        sys.setprofile(None)
    assert "loading/pipeline.py" in entered
    assert [file for file in entered if any(feature in file for feature in FEATURES.split())] == []
