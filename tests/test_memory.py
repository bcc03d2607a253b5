"""Running out of memory, in each library's own words. Each asks for more than any machine has."""

import errno
import os
import subprocess
import sys
from importlib.util import find_spec

import cv2
import numpy as np
import pytest
import torch

import fieldlens
from fieldlens import InputError

TOO_MUCH = 2**52


def fail(error):
    raise error


def blaming_a_file():
    try:
        torch.empty(TOO_MUCH)
    except RuntimeError:
        raise InputError("weights.pt: damaged") from None


SHORTAGES = {
    "Python": lambda: bytearray(TOO_MUCH),
    "NumPy": lambda: np.empty(TOO_MUCH),
    "OpenCV": lambda: cv2.resize(np.zeros((2, 2), np.uint8), (2**26, 2**26)),
    "torch": lambda: torch.empty(TOO_MUCH),
    "CUDA": lambda: fail(torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2 GiB")),
    "MPS": lambda: fail(RuntimeError("MPS backend out of memory (MPS allocated: 9 GB)")),
    "the system": lambda: fail(OSError(errno.ENOMEM, os.strerror(errno.ENOMEM))),
    "a reader": blaming_a_file,
}


@pytest.mark.parametrize("name", SHORTAGES)
def test_a_command_says_so_in_one_line(cli, monkeypatch, name):
    if sys.platform == "win32" and name not in ("CUDA", "MPS", "the system"):
        pytest.skip("Wine's heap does not survive a request of this size")
    monkeypatch.setitem(vars(fieldlens), "bench", lambda *_, **__: SHORTAGES[name]())
    status, output, messages = cli("bench")
    assert (status, output, messages.count("\n")) == (1, "", 1)
    assert messages.startswith("error: out of memory; ")


@pytest.mark.skipif(sys.platform != "linux", reason="limits the address space")
@pytest.mark.parametrize("engine", list(filter(find_spec, ["openvino", "onnxruntime"])))
def test_an_engine_says_so_gives_no_stale_boxes_and_recovers(engine):
    program = """if True:
        import resource, sys, numpy, psutil, fieldlens
        from fieldlens.core.errors import is_out_of_memory
        network = fieldlens.load(threads=1, engine=sys.argv[1]).network
        small, huge = (numpy.zeros((1, side, side, 3), numpy.uint8) for side in (64, 6400))
        before = network(small)[0]
        resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 2**28,) * 2)
        try:
            network(huge)
        except Exception as error:
            print(is_out_of_memory(error))
        print(numpy.array_equal(network(small)[0], before))
    """
    output = subprocess.check_output([sys.executable, "-c", program, engine], timeout=60)
    assert output.split() == [b"True", b"True"]


def test_other_errors_are_not_taken_for_it(cli, monkeypatch, tmp_path):
    status, _, messages = cli("bench", "--model", tmp_path / "out of memory.onnx")
    assert (status, "no such model" in messages) == (2, True)
    monkeypatch.setitem(vars(fieldlens), "bench", lambda *_, **__: torch.ones(2) + torch.ones(3))
    with pytest.raises(RuntimeError, match="must match"):
        cli("bench")
