"""Keeps sensitive values, such as email addresses and card numbers, from models and the database.

An agent's `Redact` rules name the *kinds* of value to look for. There are two treatments:

- *Redaction* can be reversed. A `Redactor` replaces each value with a *placeholder* in what a model
  is sent, and puts the values back into the reply. Tools and the database see the real values.
- *Masking* is permanent. `mask` replaces the kinds that `Redact.mask` lists before they are stored.

Start with `placeholders`, which has the first. `masking` has the second, and both use `finding` to
locate the values.
"""

from latchwork.redaction.masking import mask, mask_file
from latchwork.redaction.placeholders import Redactor

__all__ = ["Redactor", "mask", "mask_file"]
