"""Kills and pauses every part of a deployment, and judges it by records kept outside it.

docs/crashes.md describes the method.
"""
