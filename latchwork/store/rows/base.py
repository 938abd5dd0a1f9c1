"""What every row has."""

import secrets
from typing import ClassVar


def new_id(prefix: str) -> str:
    return f"{prefix}_{secrets.token_hex(10)}"


class Row:
    table: ClassVar[str]
    primary_key: ClassVar[tuple[str, ...]] = ("id",)
    content: ClassVar[tuple[str, ...]] = ()
    """The columns that hold users' and models' words."""
