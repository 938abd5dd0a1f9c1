"""The settings that an operator gives through `LATCHWORK_*` variables."""

from pathlib import Path
from typing import Any

from pydantic import Field, PositiveFloat, PositiveInt
from pydantic_settings import BaseSettings, SettingsConfigDict


class Settings(BaseSettings):
    """The settings of an API, a worker or a client.

    A field that is not given here is read from the environment, so that `task_queue` comes from
    `LATCHWORK_TASK_QUEUE`. An empty variable counts as unset.

    Args:
        **given: Values for any of the fields.
    """

    model_config = SettingsConfigDict(env_prefix="LATCHWORK_", env_ignore_empty=True)

    database_url: str | None = Field(default=None, repr=False)
    """The URL of the Postgres database. The API and the workers need it."""
    direct_database_url: str | None = Field(default=None, repr=False)
    """The same database without its pooler, if `database_url` leads to one such as PgBouncer."""
    temporal_address: str | None = None
    """Temporal's address. It overrides `TEMPORAL_ADDRESS`; Temporal's other variables all apply."""
    temporal_ui: str | None = None
    """The address of Temporal's web UI, for links."""
    task_queue: str = "latchwork"
    """The Temporal task queue that a worker serves. Give each app its own."""
    app_version: str | None = Field(default=None, max_length=200)
    """A label to add to the version derived from the code, for differences in configuration."""
    migrate: bool = True
    """Whether a process migrates the database when it starts. If not, use `latchwork migrate`."""
    pool_size: PositiveInt = 10
    """The most Postgres connections in each process's pool."""
    requests_per_second: float = Field(default=100, ge=0, allow_inf_nan=False)
    """The rate limit of each principal, in each API process. 0 lifts the limit."""
    auth_failures_per_second: float = Field(default=10, ge=0, allow_inf_nan=False)
    """The rate limit of each address's failed authentications, in each API process. 0 lifts it."""
    probe_port: int | None = Field(default=None, ge=1, le=65535)
    """The port on which a worker answers `/healthz` and `/readyz`."""
    probe_host: str = "127.0.0.1"
    """The address on which a worker's probes listen."""

    slots: int = Field(default=1200, ge=3)
    """How many turns and calls a worker executes at once. A tenth is kept for other callers."""
    tenant_slots: PositiveInt | None = None
    """The most of a worker's slots that one tenant may hold, even when it is alone."""
    principal_slots: PositiveInt | None = None
    """The most of a worker's slots that one principal may hold in a tenant."""
    agent_slots: PositiveInt | None = None
    """The most of a worker's slots that one principal's runs of one agent may hold."""
    result_megabytes: PositiveInt = 256
    """A worker starts calls with large results only while those should fit in this much memory."""

    heartbeat_seconds: PositiveFloat = 10
    """A worker that is silent for this long is taken for dead."""
    drain_seconds: float = Field(default=30, ge=0)
    """How long a stopping worker lets running calls finish."""
    claims_seconds: PositiveFloat = 24 * 3600
    """How long runs keep using the permissions last given by a token or a host application."""
    history_events: PositiveInt = 2000
    """The length of history at which a run's workflow starts a fresh one (continue-as-new)."""
    retention_days: float | None = Field(default=None, gt=0, le=36_500)
    """Workers erase the runs that ended longer ago than this. By default, none are."""
    webhooks: bool = True
    """False makes a worker send no webhooks, not even to tenants' endpoints, as in tests."""
    slack_signing_secret: str | None = Field(default=None, repr=False)
    """The Slack app's signing secret. With it, the API takes decisions from Slack's buttons."""
    model_credentials: str | None = None
    """The hook that gives a worker each tenant's own model credentials, as `MODULE:FUNCTION`."""

    home: Path = Field(default_factory=lambda: Path.home() / ".latchwork")
    """Where `latchwork dev` keeps its data."""
    url: str | None = None
    """The API that commands and clients call. Without it, commands use `latchwork dev`."""
    api_key: str | None = Field(default=None, repr=False)
    """The key that commands and clients send to the API."""
    tenant: str | None = None
    """The tenant in which commands and clients act, if it is not their key's own."""

    def __init__(self, **given: Any) -> None:
        # The environment's direct URL is for the environment's database, and not for another.
        unpaired = {"direct_database_url": None} if "database_url" in given else {}
        super().__init__(**unpaired | given)
