"""Install the heavy peers, each from its package into an environment of its own under the work folder.

Each environment sees this one's packages behind its own, so all contenders run on the same torch and none installs
another copy. FFCV compiles: it needs a C++ compiler and Debian's pkg-config, libopencv-dev and libturbojpeg0-dev.
A peer that fails to install is shown as absent by the benchmarks.
"""

import shutil
import subprocess
import sys
import sysconfig
import venv
from collections.abc import Sequence
from pathlib import Path

from benchmarks.harness.options import parser_for

PIP_ARGUMENTS = {
    "libvips": ["pyvips[binary]"],
    "ffcv": ["ffcv", "numba"],
    "litdata": ["litdata"],
    "tensordict": ["tensordict"],
    # Its own OpenCV needs a display's libraries, and the bench extra has all else that its loader uses.
    "ultralytics": ["--no-deps", "ultralytics"],
    # Wheels only: DALI's source package is a stub that downloads from another host.
    "dali": ["--only-binary=:all:", "nvidia-dali-cuda130"],
}


def _python(environment: Path) -> Path:
    return environment / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")


def python_for(work: Path, peer: str) -> Path | None:
    """The interpreter that has `peer`, or None if it is not installed."""
    environment = work / "peers" / peer
    return _python(environment) if (environment / "installed").exists() else None


def install(work: Path, peer: str) -> bool:
    environment = work / "peers" / peer
    venv.create(environment, clear=True, symlinks=sys.platform != "win32")
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": str(environment)}))
    (packages / "shared.pth").write_text(sysconfig.get_path("purelib") + "\n")
    pip = [str(_python(environment)), "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
    if subprocess.run([*pip, *PIP_ARGUMENTS[peer]]).returncode:
        shutil.rmtree(environment)
        return False
    (environment / "installed").touch()
    return True


def main(argv: Sequence[str] | None = None) -> int:
    parser = parser_for(__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(PIP_ARGUMENTS)} (default: all)")
    args = parser.parse_args(argv)
    if unknown := set(args.names) - set(PIP_ARGUMENTS):
        parser.error(f"no such peer: {', '.join(sorted(unknown))}")
    failed = False
    for peer in args.names or PIP_ARGUMENTS:
        present = python_for(args.work, peer) is not None or install(args.work, peer)
        print(f"{peer}: {'installed' if present else 'could not be installed'}", flush=True)
        failed |= not present
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
