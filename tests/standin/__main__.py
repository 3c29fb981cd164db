"""Runs a script, or a module after -m, on the stand-in GPUs. It exits with their faults if there were any."""

import runpy
import sys

from tests.standin import UnfitError, start

try:
    standin = start()
except UnfitError as error:
    sys.exit(str(error))
try:
    if sys.argv[1] == "-m":
        del sys.argv[:2]
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
    else:
        del sys.argv[0]
        runpy.run_path(sys.argv[0], run_name="__main__")
finally:
    if faults := standin.take_faults():
        sys.exit("\n".join(dict.fromkeys(faults)))
