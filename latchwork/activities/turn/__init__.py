"""Deciding a turn: what is sent to a model, and what is made of its reply."""
