"""The pages under "Manage": keys, caps, schedules, erasure and tenants, with a file for each.

Most are about one tenant, and so take a `TenantVisit`. `tabs.py` renders the frame that they share.
"""

from latchwork.api.console.managing import caps, erasure, keys, schedules, tenants

ROUTERS = [each.router for each in (keys, caps, schedules, erasure, tenants)]
