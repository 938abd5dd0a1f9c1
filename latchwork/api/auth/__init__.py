"""Authentication: which principal is behind a request.

A principal is a named caller with permissions. The API looks for one in three places, in this
order:

1. The `authenticate` hook of a *host*, the application in which the API is mounted.
2. A bearer JWT from the *issuer*, the identity provider that latchwork.toml names under `[oidc]`.
3. A bearer key from `latchwork keys create`.

Start with `callers.py`, which tries them. `oidc.py` checks JWTs, and `oidc_keys.py` fetches the
issuer's public keys. `sign_on.py` signs people in to the console through that issuer. Those three
need the `oidc` extra, so they are imported only if it is configured. `failures.py` limits the
requests that have no principal. What a principal may do is decided in `latchwork.store.auth`.
"""
