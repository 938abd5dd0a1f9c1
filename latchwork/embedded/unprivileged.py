"""Postgres refuses to run as root, so root runs it as `nobody`, who must reach its files."""

import os
import pwd
import subprocess
from pathlib import Path

from latchwork.embedded.errors import StackError

_WORKING_FOLDER = Path("/proc/self/cwd")


def postgres_user() -> str | None:
    """The account to switch to, if any."""
    return "nobody" if os.geteuid() == 0 else None


def home_mode() -> int:
    """A new home is private, unless `nobody` has no way to the data but through it."""
    return 0o711 if postgres_user() and not _WORKING_FOLDER.exists() else 0o700


def hand_over(*paths: Path) -> None:
    if user := postgres_user():
        account = _account(user)
        for path in paths:
            os.chown(path, account.pw_uid, account.pw_gid)


def path_from_inside(folder: Path) -> Path:
    """A path to `folder` that works for a Postgres whose working folder it is.

    A process enters its working folder before it gives up root. Linux then lets it name that
    folder directly, so the folders above stay as closed as they were. Elsewhere they must be open.
    """
    if postgres_user() and _WORKING_FOLDER.exists():
        return _WORKING_FOLDER
    require_reachable(folder, setting="LATCHWORK_HOME")
    return folder


def require_reachable(path: Path, *, setting: str) -> None:
    if not (user := postgres_user()):
        return
    account = _account(user)
    try:
        probe = subprocess.run(
            ["/bin/sh", "-c", 'test -x "$0"', path],
            cwd="/",
            user=account.pw_uid,
            group=account.pw_gid,
            extra_groups=[],
            start_new_session=True,
        )
    except OSError as error:
        raise StackError(f"Postgres cannot run as root, nor become `{user}`: {error}.") from error
    if probe.returncode:
        raise StackError(
            f"Under root, Postgres runs as `{user}`, who cannot reach {path}. Set {setting} to a "
            f"folder that every user can enter, or run as an ordinary user."
        )


def _account(user: str) -> pwd.struct_passwd:
    try:
        return pwd.getpwnam(user)
    except KeyError:
        raise StackError(f"Postgres cannot run as root, and there is no user `{user}`.") from None
