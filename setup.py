"""The C extension. It is optional: where it cannot be compiled, the package installs without it."""

import os
from glob import glob

from setuptools import Extension, setup

FLAGS = [
    *("-std=gnu11", "-O3", "-fvisibility=hidden", "-pthread"),
    *("-fno-fast-math", "-ffp-contract=off"),  # either would round differently from one processor to another
    "-fno-strict-aliasing",  # scratch memory holds several types in turn
    *("-fno-trapping-math", "-fno-math-errno"),  # these change no result, and let loops with a comparison vectorise
]
if "CFLAGS" not in os.environ:
    FLAGS.append("-g0")  # Python's own -g makes the build half as long again, and the library seven times as large

kernels = Extension(
    "shrinkpack.kernels._native",
    sources=sorted(glob("src/shrinkpack/kernels/c/*.c")),
    depends=sorted(glob("src/shrinkpack/kernels/c/*.h")),
    extra_compile_args=FLAGS,
    extra_link_args=["-pthread"],
    libraries=["m"],
    py_limited_api=True,
    optional=True,
)

setup(ext_modules=[kernels], options={"bdist_wheel": {"py_limited_api": "cp311"}})
