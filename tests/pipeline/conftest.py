import os
import shutil
from pathlib import Path

import pytest


@pytest.fixture
def fault(tmp_path):
    """The environment in which a fault happens. `fault.flag` appears when a hang or a single death has begun."""
    (tmp_path / "site").mkdir()
    shutil.copy(Path(__file__).with_name("saboteur.py"), tmp_path / "site/sitecustomize.py")

    def environment(what):
        return {**os.environ, "PYTHONPATH": str(tmp_path / "site"), "FAULT": what, "FAULT_FLAG": str(environment.flag)}

    environment.flag = tmp_path / "flag"
    return environment
