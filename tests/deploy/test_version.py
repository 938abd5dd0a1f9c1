"""An application's version follows its code, and nothing else."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

FILES = {
    "app.py": """
import os, time
from latchwork import Agent, Scripted, tool
from rules import is_small

STARTED, HOST = time.time(), os.getcwd()

@tool.irreversible(auto_approve=lambda amount: is_small(amount) and amount > 0)
def pay(amount: int):
    from rules.lazy import BANK
    return STARTED, HOST, BANK

desk = Agent("desk", Scripted([]), tools=[pay])
""",
    "rules/__init__.py": "from .sizes import is_small",
    "rules/sizes.py": "from limits import LIMIT\ndef is_small(amount): return amount < LIMIT",
    "rules/lazy.py": "BANK = 'first'",
    "limits.py": "LIMIT = 100",
    "unrelated.py": "X = 1",
}
PRINT = """
from latchwork.agents.loading import load_agents
from latchwork.worker import Worker
print(Worker(load_agents({!r})).version)
"""


def test_only_a_change_of_code_makes_another_version(tmp_path):
    same = {"as it is": ("", ""), "unrelated": ("X = 1", "X = 2"), "line ends": ("\n", "\r\n")}
    other = {
        "lambda": ("amount > 0", "amount > 1"),
        "helper": ("amount < LIMIT", "amount <= LIMIT"),
        "constant": ("LIMIT = 100", "LIMIT = 10"),
        "lazy import": ("first", "second"),
    }

    def version(name):
        for file, text in FILES.items():
            (path := tmp_path / name / file).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(text.replace(*(same | other)[name]).encode())
        program = PRINT.format("app" if name == "unrelated" else "app.py")
        return subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path / name)

    with ThreadPoolExecutor(2) as pool:
        versions = list(pool.map(version, same | other))

    assert len(set(versions[: len(same)])) == 1
    assert len(set(versions)) == 1 + len(other)
