"""The names that are stored in Temporal's histories and in the database.

Open runs and old exports refer to these, so a value must never change. No stored name is taken from
the name of a class or function of ours, which leaves those free to be renamed or moved.
"""

DEFAULT_TENANT = "default"

RUN_WORKFLOW = "LatchworkRun"
AGENT_WORKFLOW = "LatchworkAgent"
FIRING_WORKFLOW = "LatchworkFiring"
EDIT_WORKFLOW = "LatchworkEditCheck"
WAKE_SIGNAL = "wake"

AGENT_ATTRIBUTE = "LatchworkAgent"
STATUS_ATTRIBUTE = "LatchworkStatus"

# These are the types of Temporal failures that a workflow tells apart.
NOT_HERE_ERROR = "NotHere"
REFUSED_ERROR = "Refused"

# A workflow fails with this type of error when its run's rows are ahead of its history. The
# reconciler then replaces the workflow.
BEHIND_ERROR = "BehindItsRows"


def qualified(name: str, tenant: str) -> str:
    """Return a name that is unique across tenants: `tenant/name`, or `name` in the default tenant.

    Args:
        name: A name that is unique only within a tenant, such as a principal's.
        tenant: The tenant.
    """
    return name if tenant == DEFAULT_TENANT else f"{tenant}/{name}"


def stored_name(kind: type, default: str | None = None) -> str:
    """Return the name under which a class is stored.

    A class of ours declares that name as `__stored_as__`. For a command it is the name of the
    activity, for an error the name in texts and observations, and for a value the `module:Class`
    that it had when it was first stored. A subclass does not inherit it.

    Args:
        kind: Any class.
        default: The name for a class that declares none, if that is not its `__name__`.
    """
    name: str = vars(kind).get("__stored_as__", default or kind.__name__)
    return name
