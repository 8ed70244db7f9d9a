"""Faults planted in the processes of a real command, through Python's `sitecustomize`."""

import os
import signal
import subprocess
import time

import psutil
from archives import command

# JPEGs that end in one of these words misbehave when they are decoded.
DECODER = """
import ctypes, os, simplejpeg
_decode = simplejpeg.decode_jpeg
def decode(data, *args, **options):
    if data.endswith(b"CRASH"):
        ctypes.string_at(0)
    if data.endswith(b"HANG"):
        ctypes.PyDLL(None).sleep(600)
    if data.endswith(b"ONCE") and not os.path.exists(os.environ["FAULT_MARK"]):
        open(os.environ["FAULT_MARK"], "w").close()
        os.kill(os.getpid(), 9)
    return _decode(data, *args, **options)
simplejpeg.decode_jpeg = decode
"""

# Slow images, frequent saves and small parts, so that a short run is stopped in every state.
HURRIED = """
import sys, time, simplejpeg
_decode = simplejpeg.decode_jpeg
simplejpeg.decode_jpeg = lambda *a, **k: time.sleep(0.004) or _decode(*a, **k)
if "codend.cli" in sys.orig_argv or any("default_worker" in word for word in sys.orig_argv):
    from codend.engine.store import parts, writer
    writer.COMMIT_SECONDS = writer._FIRST_COMMIT_SECONDS = 0.02
    parts.PART_ROWS = 150
"""


def planted(folder, code):
    """An environment in which every Python process first runs `code`."""
    folder.mkdir(exist_ok=True)
    (folder / "sitecustomize.py").write_text(code)
    path = os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))
    return {**os.environ, "PYTHONPATH": path, "FAULT_MARK": str(folder / "mark")}


def start(*arguments, env):
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    # Tests begun in a shell's background would otherwise pass on its deafness to Ctrl-C.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        return psutil.Popen(command(*arguments), env=env, start_new_session=True, **streams)
    finally:
        signal.signal(signal.SIGINT, before)


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.01)
    return found


def wait_for_new_rows(run, process):
    def parts():
        return set((run / "predictions").glob("*.parquet"))

    before = parts()
    wait_for(lambda: parts() - before or process.poll() is not None)


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
