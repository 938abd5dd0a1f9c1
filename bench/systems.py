"""What is compared, and the environments that the peers need."""

import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

LOCKS = Path(__file__).with_name("peers")


@dataclass(frozen=True)
class System:
    title: str
    driver: str
    packages: tuple[str, ...]
    """Those whose versions are worth stating."""
    lock: str | None = None
    """None runs in Latchwork's own environment."""

    def python(self) -> Path:
        """Its interpreter, once the pinned packages are installed."""
        if self.lock is None:
            return Path(sys.executable)
        home, uv = Path(sys.prefix, "peers", self.lock), [sys.executable, "-m", "uv", "--quiet"]
        if not home.exists():
            subprocess.run([*uv, "venv", "--python", sys.executable, home], check=True)
        sync = ["pip", "sync", "--python", str(home)]
        subprocess.run([*uv, *sync, LOCKS / f"{self.lock}.lock"], check=True)
        return home / "bin" / "python"

    def versions(self, python: Path) -> dict[str, str]:
        code = "import sys, importlib.metadata as m; print(*map(m.version, sys.argv[1:]))"
        found = subprocess.check_output([python, "-c", code, *self.packages], text=True)
        return dict(zip(self.packages, found.split(), strict=True))


SYSTEMS = {
    "latchwork": System("Latchwork", "latchwork_rest", ("latchwork", "temporalio")),
    "pydantic": System(
        "Pydantic AI on Temporal", "pydantic_temporal", ("pydantic-ai-slim",), "common"
    ),
    "openai": System(
        "OpenAI Agents on Temporal", "openai_temporal", ("openai-agents",), "openai-agents"
    ),
    "langgraph": System("LangGraph on Postgres", "langgraph_postgres", ("langgraph",), "common"),
    "dbos": System("Pydantic AI on DBOS", "pydantic_dbos", ("dbos",), "common"),
    "floor": System("Bare Temporal loop", "floor", ()),
}
TEMPORAL_PEERS = ("pydantic", "openai")
PEERS = (*TEMPORAL_PEERS, "langgraph", "dbos")
