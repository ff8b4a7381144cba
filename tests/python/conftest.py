import os

import numweft as nw
import pytest

# The library watches this variable only if it exists from the start.
os.environ.setdefault("NUMWEFT_MATMUL_CONFIG", "")

DEVICES = [str(device) for device in nw.devices()]


@pytest.fixture(params=DEVICES)
def device(request):
    return request.param


@pytest.fixture(params=[name for name in DEVICES if name != "cpu"])
def gpu(request):
    return request.param


@pytest.fixture(params=[name for name in DEVICES if name.startswith("cuda")])
def cuda(request):
    return request.param


@pytest.fixture
def restore_threads():
    before = nw.get_num_threads()
    yield
    nw.set_num_threads(before)
