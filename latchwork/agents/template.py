"""The `{order}` and `{facts.customer}` templates of summaries, resources and business keys."""

from collections.abc import Collection, Mapping, Sequence
from decimal import MAX_EMAX, MIN_EMIN, Context, Decimal
from string import Formatter
from typing import Any

from latchwork.agents.errors import DeclarationError
from latchwork.text import as_text, jsonable, suggest, visible


def check(template: str, offered: Collection[str], what: str) -> None:
    try:
        fields = [field for _, field, _, _ in Formatter().parse(template) if field is not None]
    except (TypeError, ValueError) as error:
        raise DeclarationError(
            f"{what} is not a valid template ({error}). Write it like 'order:{{order}}'."
        ) from None
    for field in fields:
        if (name := field.partition(".")[0]) not in offered:
            raise DeclarationError(
                f"{what} names {{{name}}}, which the tool lacks. {suggest(name, offered)}"
            )


def mentions(template: str, name: str) -> bool:
    fields = (field or "" for _, field, _, _ in Formatter().parse(template))
    return any(field.partition(".")[0] == name for field in fields)


def sentence(template: str, values: Mapping[str, Any]) -> str:
    """For a person to read. A value cannot break the line or hide a part of it."""
    return _Sentence().vformat(template, (), values)


def identity(template: str, values: Mapping[str, Any]) -> str:
    """For comparing. Equal values give the same text, so 60 and 60.00 name one refund."""
    return _Identity().vformat(template, (), values)


def canonical(value: Any) -> Any:
    """JSON data in which equal numbers are spelt alike."""
    match value:
        case bool():
            return value
        case int() | float() | Decimal():
            number = Decimal(str(value))
            exact = Context(prec=len(number.as_tuple().digits) + 1, Emax=MAX_EMAX, Emin=MIN_EMIN)
            number = number.normalize(exact)
            # Written out, a huge exponent would take gigabytes.
            return f"{number:f}" if abs(number.adjusted()) < 100 else str(number)
        case dict():
            return {key: canonical(item) for key, item in value.items()}
        case list() | tuple():
            return [canonical(item) for item in value]
    if hasattr(value, "model_dump"):
        return canonical(value.model_dump())
    return jsonable(value)


class _Dotted(Formatter):
    def get_field(self, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        value: Any = kwargs
        for part in name.split("."):
            value = value[part] if isinstance(value, Mapping) else getattr(value, part)
        return value, name


class _Sentence(_Dotted):
    def format_field(self, value: Any, spec: str) -> str:
        if isinstance(value, str) and spec.endswith(("f", "d", "%", ",")):
            value = Decimal(value)  # JSON carries a decimal as a string.
        text = format(value, spec) if spec or isinstance(value, Decimal) else as_text(value)
        return visible(text).replace("\n", "\\n")


class _Identity(_Dotted):
    def format_field(self, value: Any, spec: str) -> str:
        return as_text(format(value, spec) if spec else canonical(value))
