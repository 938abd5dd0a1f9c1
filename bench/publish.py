"""Write benchmark results into the manual: the tables, the chart and a copy of the results."""

import argparse
import json
from pathlib import Path

from bench import chart, report
from bench.targets import Figures

HERE = Path(__file__).parent
START, END = "<!-- python -m bench.publish -->", "<!-- end -->"


def publish(results: Figures, docs: Path) -> None:
    """Replace the generated block of performance.md, and write the chart and the JSON beside it.

    Args:
        results: The contents of a results file.
        docs: The folder that holds performance.md.
    """
    drawing, page = chart.svg(results["scenarios"]), docs / "performance.md"
    before, rest = page.read_text().split(START)
    page.write_text(f"{before}{START}\n\n{report.markdown(results)}\n\n{rest[rest.index(END) :]}")
    (docs / "performance.svg").write_text(drawing)
    (docs / "performance.json").write_text(json.dumps(results, indent=1) + "\n")


def combined(files: list[Figures]) -> Figures:
    """Merge several results. If a scenario is in more than one, the last is used.

    Each scenario keeps the date, the command and the versions with which it was measured.

    Args:
        files: The contents of the results files, oldest first.

    Raises:
        ValueError: They were measured on different machines.
    """
    if len({each["machine"] for each in files}) > 1:
        raise ValueError("These results come from different machines.")
    last = {name: number for number, each in enumerate(files) for name in each["scenarios"]}
    return {
        "machine": files[-1]["machine"],
        "measurements": [
            it | {"scenarios": kept}
            for number, each in enumerate(files)
            for it in each["measurements"]
            if (kept := [name for name in it["scenarios"] if last[name] == number])
        ],
        "scenarios": {name: it for each in files for name, it in each["scenarios"].items()},
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m bench.publish", description=__doc__)
    parser.add_argument("results", nargs="*", type=Path, default=[HERE / "latest.json"])
    try:
        found = combined([json.loads(path.read_text()) for path in parser.parse_args().results])
    except (OSError, ValueError) as error:
        parser.error(str(error))
    if not any(column.scenario in found["scenarios"] for column in report.COLUMNS):
        parser.error("These results hold no comparison to draw. Name docs/performance.json first.")
    publish(found, HERE.parent / "docs")
