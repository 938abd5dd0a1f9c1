"""The client's methods for tenants, their keys and their webhook endpoints."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from decimal import Decimal
from types import EllipsisType

from latchwork.client.connection import ApiConnection, given, path_of
from latchwork.text import jsonable
from latchwork.views import IssuedEndpoint, IssuedKey, KeyHolder, Page, Tenant, WebhookEndpoint

Dollars = Decimal | float | str


class Administration(ApiConnection):
    """The part of `Client` that manages tenants, keys and endpoints."""

    async def create_tenant(
        self, name: str, *, daily_cap: Dollars | None = None, monthly_cap: Dollars | None = None
    ) -> Tenant:
        """Create a tenant. This needs `admin` in the default tenant.

        Args:
            name: Up to 63 small letters, digits and `. _ -`.
            daily_cap: The dollars that its models may cost in a day (UTC).
            monthly_cap: The same for a calendar month.
        """
        caps = {"daily_cap": daily_cap, "monthly_cap": monthly_cap}
        return await self._post(Tenant, "/v1/tenants", name=name, **caps)

    async def tenants(self) -> list[Tenant]:
        """Return the tenants that the caller may act in, other than the default one."""
        return await self._list(Page[Tenant], "/v1/tenants")

    async def tenant(self, name: str) -> Tenant:
        """Return one tenant.

        Args:
            name: The tenant's name.
        """
        return await self._request(Tenant, "GET", path_of("tenants", name))

    async def set_caps(
        self,
        name: str,
        *,
        daily_cap: Dollars | EllipsisType | None = ...,
        monthly_cap: Dollars | EllipsisType | None = ...,
    ) -> Tenant:
        """Change a tenant's caps at once. None lifts a cap, and one that is left out stays.

        Args:
            name: The tenant's name.
            daily_cap: The dollars that its models may cost in a day (UTC).
            monthly_cap: The same for a calendar month.
        """
        caps = {"daily_cap": daily_cap, "monthly_cap": monthly_cap}
        body = {
            key: cap if cap is None else str(cap) for key, cap in caps.items() if cap is not ...
        }
        return await self._request(Tenant, "POST", path_of("tenants", name, "caps"), json=body)

    async def suspend_tenant(self, name: str) -> Tenant:
        """Shut out a tenant's principals, and halt its runs.

        Args:
            name: The tenant's name.
        """
        return await self._post(Tenant, path_of("tenants", name, "suspend"))

    async def resume_tenant(self, name: str) -> Tenant:
        """End a tenant's suspension, and resume the runs that it halted.

        Args:
            name: The tenant's name.
        """
        return await self._post(Tenant, path_of("tenants", name, "resume"))

    async def erase_tenant(self, name: str) -> Tenant:
        """Cancel a tenant's runs, permanently erase all its content, and revoke its keys.

        Args:
            name: The tenant's name.

        Raises:
            ApiError: With status 409, if a run has not ended in time or has a call in doubt.
        """
        return await self._request(Tenant, "POST", path_of("tenants", name, "erase"), timeout=None)

    async def create_key(
        self, name: str, permissions: Sequence[str], *, expires_at: datetime | None = None
    ) -> IssuedKey:
        """Create a principal in the client's tenant. Its `key` cannot be read again.

        Args:
            name: The person or service that holds the key.
            permissions: What it may do, which cannot be more than the caller may.
            expires_at: When it stops working. By default it never does.
        """
        return await self._post(
            IssuedKey, "/v1/keys", name=name, permissions=permissions, expires_at=expires_at
        )

    async def keys(self) -> list[KeyHolder]:
        """Return the principals, with their permissions and when their keys were last used."""
        return await self._list(Page[KeyHolder], "/v1/keys")

    async def rotate_key(
        self, name: str, *, overlap: timedelta | None = None, expires_at: datetime | None = None
    ) -> IssuedKey:
        """Give a principal a new key, without halting its runs.

        Args:
            name: The principal's name.
            overlap: How long the old key goes on working. The default is a day.
            expires_at: When the new key stops working. By default it never does.
        """
        seconds = None if overlap is None else overlap.total_seconds()
        path = path_of("keys", name, "rotate")
        return await self._post(IssuedKey, path, overlap=seconds, expires_at=expires_at)

    async def revoke_key(self, name: str) -> KeyHolder:
        """Stop all of a principal's keys from working.

        Args:
            name: The principal's name.
        """
        return await self._post(KeyHolder, path_of("keys", name, "revoke"))

    async def create_endpoint(
        self,
        url: str,
        *,
        events: Sequence[str] | None = None,
        agents: Sequence[str] | None = None,
        description: str = "",
        allow_private: bool = False,
    ) -> IssuedEndpoint:
        """Have the events of the client's tenant posted to a URL. This needs an admin.

        Args:
            url: An `https://` address on the public internet.
            events: The events to send. By default, all.
            agents: The agents whose events are sent. By default, all.
            description: What the endpoint is for.
            allow_private: Lets this URL lead to a private or loopback address, and use `http://`.
                That needs `admin` in the default tenant.

        Returns:
            The endpoint with its signing `secret`, which cannot be read again.
        """
        return await self._post(
            IssuedEndpoint,
            "/v1/endpoints",
            url=url,
            events=events,
            agents=agents,
            description=description,
            allow_private=allow_private,
        )

    async def endpoints(self) -> list[WebhookEndpoint]:
        """Return the tenant's endpoints, each with its backlog and its last error."""
        return await self._list(Page[WebhookEndpoint], "/v1/endpoints")

    async def endpoint(self, endpoint: str) -> WebhookEndpoint:
        """Return one endpoint.

        Args:
            endpoint: The endpoint's id.
        """
        return await self._request(WebhookEndpoint, "GET", path_of("endpoints", endpoint))

    async def change_endpoint(
        self,
        endpoint: str,
        *,
        url: str | None = None,
        events: Sequence[str] | None = None,
        agents: Sequence[str] | EllipsisType | None = ...,
        description: str | None = None,
        allow_private: bool | None = None,
    ) -> WebhookEndpoint:
        """Change an endpoint. Whatever is left out stays.

        Args:
            endpoint: The endpoint's id.
            url: Where its events go from now on, including those that are still undelivered.
            events: The events to send.
            agents: The agents whose events are sent, or None for all.
            description: What the endpoint is for.
            allow_private: As for `create_endpoint`. A new `url` ends it, unless it is given again.
        """
        body = given(url=url, events=events, description=description, allow_private=allow_private)
        body |= {} if agents is ... else {"agents": agents}
        path = path_of("endpoints", endpoint)
        return await self._request(WebhookEndpoint, "PATCH", path, json=jsonable(body))

    async def rotate_endpoint_secret(
        self, endpoint: str, *, overlap: timedelta | None = None
    ) -> IssuedEndpoint:
        """Give an endpoint a new signing `secret`, which cannot be read again.

        Args:
            endpoint: The endpoint's id.
            overlap: How long requests are signed with the old secret too. The default is a day.
        """
        seconds = None if overlap is None else overlap.total_seconds()
        path = path_of("endpoints", endpoint, "rotate")
        return await self._post(IssuedEndpoint, path, overlap=seconds)

    async def resume_endpoint(self, endpoint: str) -> WebhookEndpoint:
        """End an endpoint's stop or pause, and queue again what was given up.

        Args:
            endpoint: The endpoint's id.
        """
        return await self._post(WebhookEndpoint, path_of("endpoints", endpoint, "resume"))

    async def delete_endpoint(self, endpoint: str) -> None:
        """Delete an endpoint, with the events that it has not yet been sent.

        Args:
            endpoint: The endpoint's id.
        """
        await self._send("DELETE", path_of("endpoints", endpoint))
