"""Making a program's writing go wrong at an exact moment, with tests/faults/interpose.cc."""

import contextlib
import os
import signal
import subprocess
from pathlib import Path

import pytest

from tools import BIN

INTERPOSER = BIN.parent / "tests" / "libckpt-interpose.so"


def faulty(fault="", at="", nfs=False):
    assert INTERPOSER.exists()
    settings = {"CKPT_FAULT": fault, "CKPT_FAULT_AT": at, "CKPT_FAULT_NFS": "1" if nfs else ""}
    return os.environ | settings | {"LD_PRELOAD": str(INTERPOSER)}


@contextlib.contextmanager
def stopped(arguments, at, nfs=False):
    """The process, held at that call."""
    pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(arguments, env=faulty("stop", at, nfs), **pipes) as process:
        try:
            state = os.waitid(os.P_PID, process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
            assert state.si_code == os.CLD_STOPPED, process.stderr.read()
            yield process
        finally:
            process.kill()


def resume(process):
    """Its exit status and its messages."""
    process.send_signal(signal.SIGCONT)
    messages = process.communicate(timeout=120)[1]
    return process.returncode, messages


def without_privilege(arguments):
    """Root may write anywhere, unless it gives that up."""
    drop = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"]
    return (drop if os.getuid() == 0 else []) + arguments


def on_small_disk(folder, kilobytes, arguments):
    """Runs with a copy of `folder` on a real file system that has so little room left, in a mount
    namespace of its own. `folder` then gets what was on it in the end."""
    if subprocess.run(["unshare", "-rm", "true"], capture_output=True).returncode != 0:
        pytest.skip("no mount namespace can be made here")
    script = """
        folder=$1 room=$2; shift 2
        mv $folder $folder.old && mkdir $folder && mount -t tmpfs small $folder &&
        cp -a $folder.old/. $folder && rm -r $folder.old &&
        mount -o remount,size=$(($(du -sk $folder | cut -f1) + room))k $folder || exit 99
        "$@"; status=$?
        cp -a $folder $folder.new && umount $folder && mv -T $folder.new $folder && exit $status
    """
    wrapper = ["unshare", "-rm", "sh", "-c", script, "sh", folder, str(kilobytes)]
    return subprocess.run(wrapper + arguments, capture_output=True, text=True)


def contents(folder, hidden=True):
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {str(path): path.read_bytes() for path in files if hidden or "/." not in str(path)}
