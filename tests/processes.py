"""Running scripts in other processes."""

import os
import subprocess
import sys
import textwrap
import time

PRELUDE = "import os, sys, threading, time, numpy, trtcy\nfrom tests import models\n"


def environment(**extra):
    return os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))} | extra


def start(script, *arguments, **extra):
    command = [sys.executable, "-c", PRELUDE + textwrap.dedent(script), *map(str, arguments)]
    pipe = subprocess.PIPE
    return subprocess.Popen(command, stdout=pipe, stderr=pipe, text=True, env=environment(**extra))


def finish(process):
    """The exit status, stdout and stderr."""
    try:
        out, err = process.communicate(timeout=200)
    finally:
        process.kill()
    return process.returncode, out, err


def run(script, *arguments, **extra):
    return finish(start(script, *arguments, **extra))


def command(*arguments, **extra):
    """Run the `trtcy` command."""
    return run("import runpy; runpy.run_module('trtcy', run_name='__main__')", *arguments, **extra)


def compile_cpp(source, output, *flags):
    compiler = [os.environ.get("CXX", "c++"), "-x", "c++", "-", "-x", "none", *flags, "-o", output]
    subprocess.run(compiler, input=source, text=True, check=True)
    return output


def eventually(condition, seconds=30):
    """Poll until `condition()` is true, and return its last value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()) and time.monotonic() < deadline:
        time.sleep(0.01)
    return value
