"""A pytest plugin that starts the stand-in, which must happen before any conftest.py imports torch."""

import os
from collections import Counter

import pytest

from tests.standin import UnfitError, start

os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")  # as conftest.py does, but it comes too late
try:
    controls, why_unfit = start(), None
except UnfitError as error:
    controls, why_unfit = None, str(error)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    """Fail a test in which there was a race or a mixed device, and give the next one the usual settings."""
    if controls is None:
        return (yield)
    try:
        result = yield
    finally:
        faults = Counter(controls.take_faults())
        controls.restore_settings()
    if faults:
        pytest.fail("\n".join(f"{fault} ({count}x)" for fault, count in faults.most_common(20)), pytrace=False)
    return result
