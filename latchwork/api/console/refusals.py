"""Finds the fields that a refusal of a form is about, so that it can be shown beside them.

A worker's refusal reaches the API as text. One from a validator lists `path: fault` pairs, as
`InvalidValue` writes them. One from a precondition is a sentence, which may name an argument.
"""

import re
from collections.abc import Iterator

from latchwork.api.console.fields import FormField
from latchwork.api.console.pages import FormError, FormValues

_FAULT = r"(?:^|; )([^\s:;]+): (?:Value error, |Assertion failed, )?(.*?)(?=; [^\s:;]+: |$)"


def by_field(fields: list[FormField], error: FormError | None, form: str) -> dict[str, str]:
    """Return what a refusal says of each field that it names, by the field's key.

    Args:
        fields: The fields of an object's properties.
        error: Why a form was refused, if one was.
        form: The name of the form that has these fields.
    """
    if not (error and error.form == form and error.status == 422):
        return {}
    submitted = error.submitted
    if any(fault for field in fields for fault in field.faults(submitted)):
        return {}  # The form was never sent on, and these fields explain themselves.
    why = error.why.partition(" The edit was not recorded")[0]
    why = why.partition(": ")[2] or why
    keys = dict(each for field in fields for each in _paths(field, field.name, submitted))
    found = {}
    for path, fault in re.findall(_FAULT, why, re.DOTALL):
        # A path can go deeper than the form, as when it names the member of a union.
        if known := [each for each in keys if f"{path}.".startswith(f"{each}.")]:
            found[keys[max(known, key=len)]] = fault[:1].upper() + fault[1:]
    if found:
        return found
    # A sentence often names arguments in passing, so only one that was changed is blamed.
    named = [
        field
        for field in fields
        if re.search(rf"\b({re.escape(field.name)}|{re.escape(field.label)})\b", why, re.IGNORECASE)
        and field.read(submitted) != field.value
    ]
    return {named[0].key: why} if len(named) == 1 else {}


def _paths(field: FormField, path: str, submitted: FormValues) -> Iterator[tuple[str, str]]:
    """Yield the path that a field and each of its parts have in the value, with the field's key."""
    yield path, field.key
    for place, part in enumerate(field.parts(submitted)):
        if field.kind == "mapping":
            name, value = part.parts(submitted)
            yield from _paths(value, f"{path}.{name.read(submitted)}", submitted)
        elif field.kind == "slot":
            yield from _paths(part, path, submitted)
        else:
            step = place if field.kind == "list" else part.name
            yield from _paths(part, f"{path}.{step}", submitted)
