"""Faults for real processes. Copied to sitecustomize.py, so that it acts in the command and in its workers alike.

FAULT is "ACTION:TARGET". With "step:N", the command is killed before its Nth rename, unlink or fsync. The other
actions happen as a worker opens the file whose name ends in TARGET, except "inodes", which gives open files others.
"""

import itertools
import os
import signal
import sys
import time
import types

ACTION, _, TARGET = os.environ.get("FAULT", "").partition(":")
FLAG = os.environ.get("FAULT_FLAG", "")
IS_WORKER = any("workers.process" in word for word in sys.orig_argv)


def die_before(step):
    steps = itertools.count(1)

    def counted(function):
        def call(*arguments, **keywords):
            if next(steps) == step:
                os.kill(os.getpid(), signal.SIGKILL)
            return function(*arguments, **keywords)

        return call

    os.replace, os.unlink, os.fsync = map(counted, (os.replace, os.unlink, os.fsync))


def first_time():
    try:
        os.mkdir(FLAG)
    except FileExistsError:
        return False
    return True


def opening(path, *arguments, real=os.open, **keywords):
    if str(path).endswith(TARGET):
        if ACTION == "die" or (ACTION == "die-once" and first_time()):
            os.kill(os.getpid(), signal.SIGKILL)
        elif ACTION == "hang":
            first_time()
            time.sleep(600)
        elif ACTION == "change":
            with open(path, "ab") as file:
                file.write(b"more")
        elif ACTION == "vanish":
            os.unlink(path)
    return real(path, *arguments, **keywords)


def other_inode(status):
    fields = {name: getattr(status, name) for name in dir(status) if name.startswith("st_")}
    return types.SimpleNamespace(**fields | {"st_ino": status.st_ino + 1})


if ACTION == "inodes":
    os.fstat = lambda descriptor, real=os.fstat: other_inode(real(descriptor))
elif ACTION == "step" and not IS_WORKER:
    die_before(int(TARGET))
elif ACTION and (IS_WORKER or os.environ.get("FAULT_EVERYWHERE")):
    os.open = opening
