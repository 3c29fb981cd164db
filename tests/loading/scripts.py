"""Running a training script in a process of its own. Importing the frameworks takes longer than the training."""

import multiprocessing
import os
import runpy
import socket
import subprocess
import sys

import torch

FRAMEWORKS = ["torch._dynamo", "torch.distributed.run", "torchvision", "accelerate", "lightning"]
TIMEOUT = 300


def environment():
    loopback = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
    own = {"GLOO_SOCKET_IFNAME": loopback, "OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}
    return os.environ | own | {"ACCELERATE_USE_CPU": "true"}


def torchrun(folder, processes):
    """Python's arguments up to the script."""
    launcher = ["-m", "torch.distributed.run", f"--nproc-per-node={processes}", "--local-addr=127.0.0.1"]
    return [*launcher, "--rdzv-backend=c10d", f"--rdzv-endpoint={folder / 'meeting'}", "--rdzv-conf=store_type=file"]


def forking_torchrun(folder, processes):
    return [*torchrun(folder, processes), "--run-path", "--start-method=fork"]


def launch_afresh(arguments, folder):
    """What Python prints, given these arguments."""
    done = subprocess.run(
        [sys.executable, *arguments], cwd=folder, env=environment(), capture_output=True, text=True, timeout=TIMEOUT
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def launch(arguments, folder):
    """Likewise, but forked from a server that has imported the frameworks and nothing of shrinkpack."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(FRAMEWORKS)
    process = context.Process(target=_run, args=(list(map(str, arguments)), folder, environment()))
    process.start()
    process.join(TIMEOUT)
    process.kill()
    assert process.exitcode == 0, (folder / "stderr").read_text()
    return (folder / "stdout").read_text()


def _run(arguments, folder, variables):
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(variables)
    torch.set_num_threads(1)
    for descriptor, name in ((1, "stdout"), (2, "stderr")):
        os.dup2(os.open(name, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o644), descriptor)
    if arguments[0] == "-m":
        sys.argv = arguments[1:]
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
    else:
        sys.argv = arguments
        runpy.run_path(sys.argv[0], run_name="__main__")
