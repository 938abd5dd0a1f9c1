"""What a tool or a hook knows about the run that it serves."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Call:
    """Passed to any tool that has a parameter of this type. The model can set none of it."""

    key: str = ""
    """The same on every attempt at this call. Give it to outside systems as an idempotency key."""
    run: str = ""
    user: str | None = None
    """The end user for whom the run was started."""
    principal: str = ""
    """The name of the key that started the run."""
    input: Any = None
    metadata: Mapping[str, Any] = field(default_factory=dict)
    deps: Any = field(default=None, repr=False)
    """What the agent's `lifespan` yielded."""
    classifier: Callable[[Any, Sequence[str]], Awaitable[str]] | None = field(
        default=None, repr=False
    )
    """What answers `classify`. A worker sets it, and so can a test."""

    async def classify(self, subject: Any, labels: Sequence[str]) -> str:
        """The label that the agent's classifying model picks, in the run's budget and region."""
        if self.classifier is None:
            raise RuntimeError("Outside a run, give the Call a `classifier`.")
        return await self.classifier(subject, list(labels))
