"""Keeping personal data from models, and some of it from the database."""

from latchwork.redaction.masking import mask
from latchwork.redaction.placeholders import Redactor

__all__ = ["Redactor", "mask"]
