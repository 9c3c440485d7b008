"""The builder's child process: crashes, interruptions and progress."""

import contextlib
import os
import pty
import signal
import subprocess
import sys

import psutil
import pytest
from onnx import parser

import trtcy
from tests import models, processes
from trtcy.builder.job import Job
from trtcy.builder.options import BuildOptions
from trtcy.builder.source import OnnxModel


def test_valid_model_that_crashes_the_builder():  # M1
    source = parser.parse_model("""
        <ir_version: 11, opset_import: ["": 23]>
        g (float[1, 2, 8, 16] q, float[1, 2, 8, 16] v) => (float[1, 2, 8, 16] y) {
            k = Identity(q)
            y = Attention(q, k, v)
        }""")
    with pytest.raises(trtcy.BuildError, match=r"crashed \(Segmentation fault\)"):
        trtcy.build(source)
    assert trtcy.build(models.mlp(2)).line == "rtx"


def builder_of(process):
    """Its child, once that is inside TensorRT's builder."""

    def find():
        for child in psutil.Process(process.pid).children():
            with contextlib.suppress(psutil.Error):
                if any("onnxparser" in each.path for each in child.memory_maps()):
                    return child

    child = processes.eventually(find, 100)
    assert child
    return child


def has_ended(child):
    try:
        return child.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize(
    ("how", "status"),
    [(signal.SIGINT, 130), (signal.SIGUSR1, 7), (signal.SIGKILL, -signal.SIGKILL)],
    ids=["ctrl-c", "exit", "killed"],
)
def test_interrupted_build_leaves_no_process_or_file(tmp_path, how, status):  # M2
    script = """
    import signal
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGUSR1, lambda *_: sys.exit(7))
    try:
        if sys.argv[1] == "7":
            threading.Thread(target=trtcy.build, args=[models.slow_to_build()], daemon=True).start()
            time.sleep(200)
        trtcy.build(models.slow_to_build())
    except KeyboardInterrupt:
        sys.exit(130)
    """
    process = processes.start(script, status, TMPDIR=str(tmp_path))
    child = builder_of(process)
    process.send_signal(how)
    assert processes.finish(process) == (status, "", "")
    assert processes.eventually(lambda: has_ended(child), 10)  # the build would take a minute
    assert list(tmp_path.iterdir()) == []


def test_child_forked_during_a_build_can_build():  # M2
    script = """
    import signal, warnings
    warnings.simplefilter("ignore", DeprecationWarning)
    def fork(*_):
        if os.fork() == 0:
            print(trtcy.build(models.mlp(2)).line, flush=True)
            os._exit(0)
        sys.exit(os.wait()[1])
    signal.signal(signal.SIGUSR1, fork)
    threading.Thread(target=trtcy.build, args=[models.slow_to_build()], daemon=True).start()
    time.sleep(200)
    """
    process = processes.start(script)
    child = builder_of(process)
    process.send_signal(signal.SIGUSR1)
    assert processes.finish(process) == (0, "rtx\n", "")
    assert processes.eventually(lambda: has_ended(child), 10)


def test_an_idle_child_serves_the_next_build_and_then_ends():
    script = """
    import psutil
    from trtcy.builder import child
    from tests.processes import eventually
    def build():
        plan = bytes(trtcy.build(models.mlp(2), verify=False))
        (only,) = psutil.Process().children()
        return only, plan
    first = build()
    assert build() == first
    first[0].kill()
    second = build()
    os.environ["ANOTHER"] = "setting"
    child.IDLE_SECONDS = 1
    third = build()
    assert len({first[0], second[0], third[0]}) == 3 and first[1] == second[1] == third[1]
    assert eventually(lambda: not psutil.Process().children())
    """
    assert processes.run(script) == (0, "", "")


def test_a_fork_leaves_its_parents_idle_child_alone():
    script = """
    import psutil, warnings
    warnings.simplefilter("ignore", DeprecationWarning)
    trtcy.build(models.mlp(2), verify=False)
    before = psutil.Process().children()
    if os.fork() == 0:
        sys.exit(trtcy.build(models.mlp(3), verify=False).line != "rtx")
    assert os.wait()[1] == 0
    trtcy.build(models.mlp(4), verify=False)
    assert psutil.Process().children() == before
    """
    assert processes.run(script) == (0, "", "")


def test_progress_shows_on_a_terminal():
    ours, theirs = pty.openpty()
    command = [sys.executable, "-c", f"{processes.PRELUDE}trtcy.build(models.mlp(2))"]
    process = subprocess.Popen(command, stderr=theirs, env=processes.environment(TERM="xterm"))
    os.close(theirs)
    shown = b""
    with contextlib.suppress(OSError), os.fdopen(ours, "rb", buffering=0) as terminal:
        while chunk := terminal.read(4096):
            shown += chunk
    assert process.wait() == 0
    assert b"Building" in shown
    assert b"0:00:0" in shown


def test_exception_in_a_listener_stops_the_build():

    def interrupt(event, phase, number):
        events.append(event)
        raise KeyboardInterrupt

    events = []
    with pytest.raises(KeyboardInterrupt):
        Job(
            OnnxModel.open(models.mlp(2)), [{"x": trtcy.ShapeRange(*[(2, 8)] * 3)}], BuildOptions()
        ).run(interrupt)
    assert events == ["start"]
