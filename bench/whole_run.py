"""A real `classify`, in a process of its own, watched from outside."""

import json
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import psutil

from ..engine.errors import CodendError

_PROGRAM = """
import json, sys, time
from codend.engine import classify
first = []
def note(progress):
    if progress.done and not first:
        first.append(time.time())
classify(sys.argv[1], sys.argv[2], progress=note, **json.loads(sys.argv[3]))
print(first[0] if first else time.time())
"""
_SAMPLE_SECONDS = 0.25


@dataclass(frozen=True)
class Cost:
    """From the start of Python to its exit, and to its `first` answer.

    `memory_mb` is the peak sum over all its processes.
    """

    seconds: float
    first: float
    memory_mb: float


def run_and_watch(archive: Path, run: Path, options: dict[str, Any]) -> Cost:
    arguments = [str(archive), str(run), json.dumps(options, default=str)]
    began, started, peak = time.perf_counter(), time.time(), 0
    with TemporaryFile("w+") as messages:
        command = [sys.executable, "-P", "-c", _PROGRAM, *arguments]
        process = psutil.Popen(command, stdout=subprocess.PIPE, stderr=messages)
        try:
            due = began
            while process.poll() is None:
                if time.perf_counter() >= due:
                    due += _SAMPLE_SECONDS
                    with suppress(psutil.Error):
                        family = [process, *process.children()]
                        peak = max(peak, sum(member.memory_info().rss for member in family))
                time.sleep(0.01)
        finally:
            with suppress(psutil.Error, subprocess.SubprocessError):
                process.kill()
        if process.returncode:
            messages.seek(0)
            raise CodendError(
                f"the timed run failed: {messages.read().strip().rpartition(chr(10))[2]}"
            )
    seconds = time.perf_counter() - began
    return Cost(seconds, float(process.communicate()[0]) - started, peak / 1e6)
