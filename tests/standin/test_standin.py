"""The stand-in finds each kind of fault, and passes the right way to do the same thing."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import cache

import pytest
import torch

from shrinkpack.kernels.cuda.compiling import checked
from tests.standin.controls import CAPTURE_MODES
from tests.support import ROOT

pytestmark = pytest.mark.gpu

SOURCE = b"""
#include "platform.cuh"
KERNEL(1) add_one(const int *from, int **to, i64 count) { EACH(i, count) (*to)[i] = from[i] + 1; }
EXPORT(add_one)
"""


@cache
def compiled():
    from cuda.bindings import nvrtc

    program = checked(nvrtc.nvrtcCreateProgram(SOURCE, b"", 0, [], []))
    checked(nvrtc.nvrtcCompileProgram(program, 0, []))
    return program.code


@pytest.fixture
def add_one(standin):
    """Launches a kernel that is not the product's. It finds its output through a pointer in memory."""
    from cuda.bindings import driver

    function = checked(driver.cuModuleGetFunction(checked(driver.cuModuleLoadData(compiled())), b"add_one"))

    def launch(source, target, stream):
        with torch.cuda.stream(stream):
            pointer = torch.full([1], target.data_ptr(), device="cuda")
        values = torch.tensor([source.data_ptr(), pointer.data_ptr(), len(source)])
        arguments = values.data_ptr() + 8 * torch.arange(3)
        checked(driver.cuLaunchKernel(function, 1, 1, 1, 32, 1, 1, 0, stream.cuda_stream, arguments.data_ptr(), 0))

    return launch


def in_a_thread(work):
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(work).result()


@pytest.mark.parametrize("is_ordered", [True, False])
def test_a_race_between_torchs_operations(standin, is_ordered):
    x, side = torch.ones(9, device="cuda"), torch.cuda.Stream()
    if is_ordered:
        side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        assert x.sum().item() == 9
    faults = standin.take_faults()
    assert not faults if is_ordered else faults[0].startswith("A race: sum on stream")


@pytest.mark.parametrize(("touched", "races"), [("reads source", 0), ("writes source", 1), ("reads target", 1)])
def test_a_race_with_a_kernel_goes_by_what_it_really_reads_and_writes(standin, add_one, touched, races):
    source, target = torch.zeros((2, 256), dtype=torch.int32, device="cuda")
    torch.cuda.synchronize()
    add_one(source, target, torch.cuda.Stream())
    {"reads source": source.sum, "writes source": source.zero_, "reads target": target.sum}[touched]()
    assert len(standin.take_faults()) == races
    assert target.tolist() == [1] * 256


@pytest.mark.parametrize("device", ["cpu", "cuda:1"])
def test_mixed_devices(standin, add_one, device):
    here, there = torch.zeros(4, dtype=torch.int32, device="cuda:0"), torch.zeros(4, dtype=torch.int32, device=device)
    standin.wait()
    with pytest.raises(RuntimeError, match="same device"):
        here + there
    add_one(there, here, torch.cuda.current_stream(0))
    (fault,) = standin.take_faults()
    assert fault.startswith("Mixed devices")


@pytest.mark.parametrize("waits", [True, False])
def test_pinned_memory_belongs_to_a_copy_until_the_host_has_waited(standin, waits):
    sent = torch.ones(4).pin_memory()
    received = sent.to("cuda", non_blocking=True).to("cpu", non_blocking=True)
    if waits:
        torch.cuda.synchronize()
    sent[0] = 2
    assert (received.tolist() == [1] * 4) == waits
    assert ["the host changes pinned memory" in fault for fault in standin.take_faults()] == [True] * (not waits)


def test_counts_memory_and_lag(standin):
    with standin.counting() as counts:
        torch.ones(1 << 20, dtype=torch.uint8).pin_memory().to("cuda", non_blocking=True)
        x = torch.ones(100).to("cuda", non_blocking=True)
        x.sum().item()
        in_a_thread(x.cpu)
    assert (counts.pageable_copies, counts.pageable_bytes, counts.torch_operations) == (1, 400, 1)
    assert 1 << 20 <= counts.peak_pinned_bytes < 2 << 20 and counts.waits > counts.main_thread_waits > 0

    standin.set_free_memory(30 << 20, gpu=1)
    assert torch.cuda.mem_get_info(1)[0] == 30 << 20
    with pytest.raises(torch.OutOfMemoryError):
        torch.empty(31 << 20, dtype=torch.uint8, device="cuda:1")

    standin.set_lag(3)
    torch.cuda._sleep(1)
    event, answers = torch.cuda.current_stream().record_event(), []
    for _ in range(4):
        answers.append(event.query())
        torch.cuda._sleep(1)
    assert answers == [False, False, False, True]


@pytest.mark.parametrize("capture_mode", CAPTURE_MODES)
@pytest.mark.parametrize("thread_mode", CAPTURE_MODES)
@pytest.mark.parametrize("who", ["the capturing thread", "another"])
def test_the_calls_that_a_capture_forbids(standin, capture_mode, thread_mode, who):
    from cuda.bindings import driver

    def ask_about_an_event():
        mode = driver.CUstreamCaptureMode(CAPTURE_MODES.index(thread_mode))
        before = checked(driver.cuThreadExchangeStreamCaptureMode(mode))
        with pytest.raises(RuntimeError, match="when stream is capturing") if is_forbidden else nullcontext():
            event.query()
        driver.cuThreadExchangeStreamCaptureMode(before)

    if who == "another":
        is_forbidden = capture_mode == thread_mode == "global"
    else:
        is_forbidden = "relaxed" not in (capture_mode, thread_mode)
    event = torch.cuda.current_stream().record_event()
    with (
        pytest.raises(RuntimeError, match="spoilt") if is_forbidden else nullcontext(),
        standin.capturing(capture_mode),
    ):
        in_a_thread(ask_about_an_event) if who == "another" else ask_about_an_event()


def test_a_loader_without_record_stream_fails_its_test(standin, tmp_path):
    (tmp_path / "without_record_stream.py").write_text("import torch\ntorch.Tensor.record_stream = lambda *_: None")
    plugins = "-p", "tests.standin.plugin", "-p", "without_record_stream"
    test = "tests/loading/test_accelerators.py::test_copies_do_not_overtake_a_slow_step"
    path = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))
    command = [sys.executable, "-m", "pytest", *plugins, "-m", "gpu", test]
    done = subprocess.run(command, cwd=ROOT, env=os.environ | {"PYTHONPATH": path}, capture_output=True, text=True)
    assert done.returncode == 1 and "A race: a copy on stream" in done.stdout, done.stdout


def test_a_machine_that_does_not_fit_skips_with_the_reason_unless_a_gpu_is_required(standin):
    command = [sys.executable, "-m", "pytest", "-p", "tests.standin.plugin", "-m", "gpu", __file__, "-k", "counts"]
    for more, code in ([], 0), (["--require-gpu"], 1):
        done = subprocess.run(command + more, cwd=ROOT, env=os.environ | {"PATH": ""}, capture_output=True, text=True)
        assert done.returncode == code and "needs Linux and g++" in done.stdout, done.stdout
