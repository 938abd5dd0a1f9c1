"""A script that runs one program for as long as its owner wants it, and no longer.

    keeper.py USER PROGRAM [ARGUMENT ...]

Standard input is a pipe from the owner. A byte on it asks the program to stop, and so does its
end, which the kernel delivers however the owner dies. As the program's parent, the keeper knows
that the pid it signals is still the program's. USER is the account to switch to, or empty.

Only the standard library is imported, so that the keeper starts in a few milliseconds.
"""

import os
import pwd
import signal
import subprocess
import sys
import threading
from contextlib import suppress

GRACE_SECONDS = 10


def start(user: str, command: list[str]) -> subprocess.Popen[bytes]:
    account = pwd.getpwnam(user) if user else None
    return subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        process_group=0,
        user=account.pw_uid if account else None,
        group=account.pw_gid if account else None,
        extra_groups=[] if account else None,
    )


def stop_when_released(program: subprocess.Popen[bytes]) -> None:
    os.read(sys.stdin.fileno(), 1)
    for request in (signal.SIGINT, signal.SIGKILL):
        with suppress(ProcessLookupError, subprocess.TimeoutExpired):
            if program.poll() is None:
                os.killpg(program.pid, request)
                program.wait(GRACE_SECONDS)


def main(user: str, *command: str) -> int:
    # A signal meant for every Python process must not orphan the program. Unlike SIG_IGN, a
    # handler is not inherited.
    for ignored in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(ignored, lambda *_: None)
    try:
        program = start(user, list(command))
    except OSError as error:
        print(f"Cannot run {command[0]}: {error}")
        return 126
    threading.Thread(target=stop_when_released, args=[program], daemon=True).start()
    status = program.wait()
    return status if status >= 0 else 128 - status


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
