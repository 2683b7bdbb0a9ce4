"""Starts commands, and watches their processes."""

import subprocess
import time

from support import NNVERIFY


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return value


def processes():
    """(pid, parent, group) of every live process."""
    table = subprocess.run(["ps", "-A", "-o", "pid=,ppid=,pgid=,stat="], capture_output=True, text=True).stdout
    return [tuple(map(int, row[:3])) for row in map(str.split, table.splitlines()) if "Z" not in row[3]]


def start(*arguments, **options):
    """The running command, and its worker's pid."""
    command = subprocess.Popen(
        [*NNVERIFY, *map(str, arguments)],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        **options,
    )
    return command, wait_for(lambda: children(command.pid))[0]


def children(parent):
    return [pid for pid, its_parent, _ in processes() if its_parent == parent]


def is_alive(pid):
    return pid in [other for other, _, _ in processes()]
