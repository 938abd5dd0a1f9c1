"""Stand-ins for the providers' signatures on a model's thinking."""

import hashlib


def seal(*parts):
    return hashlib.sha256(repr(parts).encode()).hexdigest()
