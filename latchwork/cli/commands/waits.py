"""The commands that end a run's wait for the outside world: `callback` and `end-wait`."""

from typing import Annotated

import typer

from latchwork.cli import options, terminal
from latchwork.cli.connections import with_client
from latchwork.cli.errors import CommandError
from latchwork.cli.options import AsJson, RunId
from latchwork.cli.terminal import exact, out
from latchwork.decimals import read_json

_OUTCOMES = {
    "delivered": "Delivered to {calls}.",
    "late": "Recorded as late for {calls}, which had stopped waiting.",
    "kept": "No call waits on that name, so the callback is kept for 7 days.",
    "ignored": "No call waits on that name, so the progress was ignored.",
}


def callback(
    name: Annotated[str, typer.Argument(metavar="NAME", help="The name that the call waits on.")],
    data: Annotated[
        str | None, typer.Option(metavar="JSON", help="The call's result. `-` reads stdin.")
    ] = None,
    error: Annotated[str | None, typer.Option(help="Say that nothing happened, and why.")] = None,
    progress: Annotated[
        str | None, typer.Option(help="Say how far it has got. This completes nothing.")
    ] = None,
    idempotency_key: Annotated[
        str | None, typer.Option(help="Repeating a callback with this key changes nothing.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Give a pending call its result, an error or its progress."""
    if sum(each is not None for each in (data, error, progress)) != 1:
        raise CommandError("Give exactly one of --data, --error and --progress.")
    try:
        result = None if data is None else read_json(options.read_text(data))
    except (ValueError, RecursionError) as fault:
        raise CommandError(f"--data is not JSON ({fault}). Write text as '\"text\"'.") from None
    receipt = with_client(
        lambda client: client.callback(
            name, result, error=error, progress=progress, idempotency_key=idempotency_key
        )
    )
    if as_json:
        terminal.print_json(receipt)
    else:
        calls = ", ".join(f"call {each.call} of {each.run}" for each in receipt.calls)
        out.print(exact(_OUTCOMES[receipt.outcome].format(calls=calls)))


def end_wait(
    run_id: RunId,
    call: Annotated[
        str | None, typer.Argument(metavar="[CALL]", help="Only this call's wait, such as 3.0.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """End a wait for a time or a callback now, as if its time had come.

    A delayed run or call starts, and a pending call times out.
    """
    ended = with_client(lambda client: client.end_wait(run_id, call))
    if as_json:
        terminal.print_json(ended)
    elif ended.calls:
        out.print(exact(f"Ended the wait of call {', '.join(ended.calls)} of {ended.run}."))
    else:
        out.print(exact(f"{ended.run} starts now."))
