"""Path and query parameters that several routes share."""

from typing import Annotated

from fastapi import Path, Query

_TEXT = r"^[^\x00-\x1f]+$"

Id = Annotated[str, Path(max_length=200, pattern=_TEXT)]
Filter = Annotated[str | None, Query(max_length=200, pattern=_TEXT)]
Cursor = Annotated[int | None, Query(ge=0, lt=2**31, description="`next` of the page before.")]
Limit = Annotated[int, Query(ge=1, le=1000)]
