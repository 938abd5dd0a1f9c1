"""`latchwork attachments`, which saves the files that an approver needs to read."""

from pathlib import Path
from typing import Annotated

import typer

from latchwork.cli import terminal
from latchwork.cli.connections import with_client
from latchwork.cli.errors import CommandError
from latchwork.cli.terminal import exact, out
from latchwork.client import Client


def attachments(
    approval_id: Annotated[str, typer.Argument(metavar="APPROVAL", help="The approval's id.")],
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", metavar="FOLDER", help="Where to save them. By default, APPROVAL."
        ),
    ] = None,
) -> None:
    """Save an approval's attachments in a folder, and print their paths."""

    async def save(client: Client) -> None:
        approval = await client.approval(approval_id)
        if not approval.attachments:
            terminal.say(f"{approval.id} has no attachments.")
        for file in approval.attachments:
            path = (output or Path(approval.id)) / f"{file.number}-{file.filename}"
            _write_new(path, await client.attachment(approval.id, file.number))
            out.print(exact(str(path)))

    with_client(save)


def _write_new(path: Path, data: bytes) -> None:
    """Write a file without replacing another, since a stranger may have chosen its name."""
    try:
        if path.exists() and path.read_bytes() != data:
            raise CommandError(f"{path} exists, with other content. Choose another --output.")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
    except OSError as error:
        raise CommandError(f"Cannot write {path}: {error.strerror}.") from None
