"""Running out of memory, in each library's own words. Each asks for more than any machine has."""

import errno
import os
import subprocess
import sys
from importlib.util import find_spec

import cv2
import numpy as np
import onnx
import pytest
import torch

import fieldlens
from fieldlens import InputError
from fieldlens.runtime.engines import open_engine

TOO_MUCH = 2**52


def fail(error):
    raise error


def on_onnx_runtime(folder):
    """A graph that repeats its input as often as the input says."""
    graph = onnx.parser.parse_model(
        """<ir_version: 8, opset_import: ["" : 17]>
        greedy (float[2] size) => (float[H, W] many) {
            shape = Cast<to = 7>(size)
            one = ReduceMax<keepdims = 0>(size)
            many = Expand(one, shape)
        }"""
    )
    onnx.save(graph, folder / "greedy.onnx")
    opened = open_engine(folder / "greedy.onnx", "onnxruntime", "cpu", threads=1, streams=1)
    assert opened(np.float32([2, 3]))[0].shape == (2, 3)
    opened(np.float32([2**23, 2**23]))


def blaming_a_file():
    try:
        torch.empty(TOO_MUCH)
    except RuntimeError:
        raise InputError("weights.pt: damaged") from None


SHORTAGES = {
    "Python": lambda _: bytearray(TOO_MUCH),
    "NumPy": lambda _: np.empty(TOO_MUCH),
    "OpenCV": lambda _: cv2.resize(np.zeros((2, 2), np.uint8), (2**26, 2**26)),
    "torch": lambda _: torch.empty(TOO_MUCH),
    "CUDA": lambda _: fail(torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2 GiB")),
    "MPS": lambda _: fail(RuntimeError("MPS backend out of memory (MPS allocated: 9 GB)")),
    "ONNX Runtime": on_onnx_runtime,
    "the system": lambda _: fail(OSError(errno.ENOMEM, os.strerror(errno.ENOMEM))),
    "a reader": lambda _: blaming_a_file(),
}


@pytest.mark.parametrize("name", SHORTAGES)
def test_a_command_says_so_in_one_line(cli, monkeypatch, tmp_path, name):
    monkeypatch.setitem(vars(fieldlens), "bench", lambda *_, **__: SHORTAGES[name](tmp_path))
    status, output, messages = cli("bench")
    assert (status, output, messages.count("\n")) == (1, "", 1)
    assert messages.startswith("error: out of memory; ")


@pytest.mark.skipif(
    sys.platform != "linux" or not find_spec("openvino"), reason="limits OpenVINO's address space"
)
def test_openvino_gives_no_stale_boxes_and_recovers():
    program = """if True:
        import resource, numpy, psutil, fieldlens
        from fieldlens.core.errors import is_out_of_memory
        network = fieldlens.load(threads=1, engine="openvino").network
        small, huge = (numpy.zeros((1, side, side, 3), numpy.uint8) for side in (64, 6400))
        before = network(small)[0]
        resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 2**28,) * 2)
        try:
            network(huge)
        except RuntimeError as error:
            print(is_out_of_memory(error))
        print(numpy.array_equal(network(small)[0], before))
    """
    assert (
        subprocess.check_output([sys.executable, "-c", program], timeout=60).split()
        == [b"True"] * 2
    )


def test_other_errors_are_not_taken_for_it(cli, monkeypatch, tmp_path):
    status, _, messages = cli("bench", "--model", tmp_path / "out of memory.onnx")
    assert (status, "no such model" in messages) == (2, True)
    monkeypatch.setitem(vars(fieldlens), "bench", lambda *_, **__: torch.ones(2) + torch.ones(3))
    with pytest.raises(RuntimeError, match="must match"):
        cli("bench")
