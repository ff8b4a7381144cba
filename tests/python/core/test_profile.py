import json
from pathlib import Path

import numweft as nw
import pytest
from support import run_python

NVTX_TOOL = Path(__file__).parents[3] / "build/tests/cpp/libnvtx_tool.so"


def test_a_profile_counts_calls_and_their_work(device, tmp_path):
    x = nw.ones((64, 32), device=device)
    with nw.profile() as profile:
        for _ in range(3):
            nw.exp(x)
        x @ x.T
    nw.log(x)
    rows = {row.name: row for row in profile.rows()}
    assert sorted(rows) == ["exp", "matmul"]
    assert (rows["exp"].calls, rows["exp"].launches, rows["exp"].bytes) == (3, 3, 6 * x.nbytes)
    assert rows["matmul"].flops == 2 * 64 * 64 * 32
    assert all(row.seconds > 0 and str(row.device) == device for row in rows.values())
    assert all(word in profile.table() for word in ["exp", "GB/s", "matmul", "TFLOPS"])

    profile.save_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    spans = [event for event in events if event["ph"] == "X"]
    assert [span["name"] for span in spans] == ["exp", "exp", "exp", "matmul"]
    assert [span["ts"] for span in spans] == sorted(span["ts"] for span in spans)


def test_one_profile_runs_at_a_time():
    with nw.profile(), pytest.raises(ValueError, match="another is running"):
        nw.profile()
    assert nw.profile().rows() == []


def test_events_are_in_order(device):
    start = nw.Event(device)
    nw.exp(nw.ones(1 << 16, device=device))
    assert nw.Event(device).seconds_since(start) > 0


@pytest.mark.skipif(not NVTX_TOOL.exists(), reason="the C++ tests are not built")
def test_operations_are_nvtx_ranges():
    code = "import numweft as nw; nw.sum(nw.exp(nw.empty(3)))"
    printed = run_python(code, NVTX_INJECTION64_PATH=str(NVTX_TOOL))
    assert printed.splitlines() == [
        line for name in ["empty", "exp", "sum"] for line in [f"push {name}", "pop"]
    ]
