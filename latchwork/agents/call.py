"""What a tool or a hook knows about the run that it serves."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from latchwork.names import DEFAULT_TENANT

Classifier = Callable[[Any, Sequence[str]], Awaitable[str]]


@dataclass(frozen=True)
class Call:
    """What a tool or a hook knows about the run that it serves.

    A tool gets one by having a parameter of this type, and a hook by having one named `call`. The
    model never sees that parameter and cannot set it. So check ownership against `call.user`, never
    against an argument. In a test, build one with only the fields that you need.

    Attributes:
        key: An id that is the same on every try of this call. Give it to outside systems as an
            idempotency key.
        run: The run's id.
        user: The end user for whom the run was started, if the caller named one.
        principal: The API caller that started the run: its name, or `tenant/name` if its home is
            not the default tenant.
        input: The run's input.
        metadata: The values that the caller attached to the run.
        deps: What the agent's `lifespan` yielded.
        classifier: The function behind `classify`. A worker sets it, and so can a test.
        tenant: The tenant that the run belongs to. Choose a customer's data by this.

    Example:
        ```python
        from latchwork import Call, tool
        from latchwork.testing import run_tool

        @tool.read
        def my_orders(call: Call) -> list[str]:
            "List the customer's orders."
            return call.deps["orders"][call.user]

        async def test_ann_sees_only_her_own():
            call = Call(user="ann", deps={"orders": {"ann": ["7"], "bob": ["8"]}})
            assert await run_tool(my_orders, {}, call) == ["7"]
        ```
    """

    key: str = ""
    run: str = ""
    user: str | None = None
    principal: str = ""
    input: Any = None
    metadata: Mapping[str, Any] = field(default_factory=dict)
    deps: Any = field(default=None, repr=False)
    classifier: Classifier | None = field(default=None, repr=False)
    tenant: str = DEFAULT_TENANT

    async def classify(self, subject: Any, labels: Sequence[str]) -> str:
        """Ask the agent's classifying model for the label that fits best.

        The request counts against the run's budget, and stays in the run's region.

        Args:
            subject: What to classify. Anything but text is sent as JSON.
            labels: The possible answers.

        Raises:
            ValueError: The model answered with something that is not one of the labels.
            RuntimeError: This `Call` was built outside a run, and has no `classifier`.
        """
        if self.classifier is None:
            raise RuntimeError("Outside a run, give the Call a `classifier`.")
        return await self.classifier(subject, list(labels))
