"""An eval's figures and its verdict. As JSON, a report is the baseline of a later one."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from pydantic import BaseModel, Field, ValidationError

from latchwork.evals.cases import Case
from latchwork.evals.documents import EvalError, read_text
from latchwork.evals.estimators import Estimate, all_of, any_of, over_cases, percent
from latchwork.evals.judging import Outcome
from latchwork.text import jsonable

SELECTION_FLOOR = 0.9
_ROUNDING = 1e-9


class CaseResult(BaseModel):
    name: str
    input: Any
    passed: int
    trials: list[Outcome] = Field(min_length=1)

    @property
    def rate(self) -> float:
        return self.passed / len(self.trials)

    @property
    def failures(self) -> list[str]:
        counts = Counter(each for trial in self.trials for each in dict.fromkeys(trial.failures))
        of = len(self.trials)
        return [text if of == 1 else f"{text} ({n} of {of})" for text, n in counts.items()]


class Selection(BaseModel):
    accuracy: float
    choices: int
    confusion: dict[str, dict[str, int]]
    """By the tool that was expected, how often each was chosen."""


class Change(BaseModel):
    case: str
    was: float
    now: float

    def __str__(self) -> str:
        return f"{self.case}: {percent(self.was)} to {percent(self.now)}"


class Comparison(BaseModel):
    """Over the cases that both reports have."""

    was: float
    now: float
    worse: list[Change]
    better: list[Change]
    added: list[str]
    missing: list[str]


class Report(BaseModel):
    suite: str
    repeat: int
    completion: Estimate
    pass_at: dict[int, Estimate]
    pass_all: dict[int, Estimate]
    """pass^k."""
    turns: float
    cost: float | None
    """Dollars, for all the trials. Null if a price is unknown."""
    selection: Selection | None
    comparison: Comparison | None = None
    warnings: list[str] = []
    objections: list[str] = []
    """Why the eval fails. It passes if there are none."""
    cases: list[CaseResult]

    def figures(self) -> list[tuple[str, str]]:
        k, trials = self.repeat, self.repeat * len(self.cases)
        rows = {"task completion": str(self.completion), "pass@1": str(self.pass_at[1])}
        if k > 1:
            rows |= {f"pass@{k}": str(self.pass_at[k]), f"pass^{k}": str(self.pass_all[k])}
        if chosen := self.selection:
            rows["tool selection"] = f"{percent(chosen.accuracy)} of {chosen.choices} choices"
        rows["turns"] = f"{self.turns:.1f} a trial"
        rows["cost"] = "unknown"
        if self.cost is not None:
            rows["cost"] = f"${self.cost:.4f} in all, ${self.cost / trials:.4f} a trial"
        if compared := self.comparison:
            rows["baseline"] = f"pass@1 was {percent(compared.was)}, is {percent(compared.now)}"
        return list(rows.items())


def summarise(
    suite: str,
    cases: Sequence[Case],
    outcomes: Mapping[str, list[Outcome]],
    *,
    baseline: Report | None = None,
    min_pass: float | None = None,
    tolerance: float = 0,
) -> Report:
    """With neither a baseline nor `min_pass`, every trial must pass."""
    results = [_result(case, outcomes[case.name]) for case in cases]
    trials = [trial for result in results for trial in result.trials]
    repeat, costs = len(results[0].trials), [t.cost for t in trials if t.cost is not None]

    def by_k(estimator: Callable[[int, int, int], float]) -> dict[int, Estimate]:
        ks = range(1, repeat + 1)
        return {k: over_cases([estimator(k, r.passed, repeat) for r in results]) for k in ks}

    finished = [fmean(t.status == "succeeded" for t in result.trials) for result in results]
    report = Report(
        suite=suite,
        repeat=repeat,
        completion=over_cases(finished),
        pass_at=by_k(any_of),
        pass_all=by_k(all_of),
        turns=fmean(trial.turns for trial in trials),
        cost=sum(costs) if len(costs) == len(trials) else None,
        selection=_selection(trials),
        comparison=_compare(baseline, results) if baseline else None,
        cases=results,
    )
    if report.selection and report.selection.accuracy < SELECTION_FLOOR:
        report.warnings.append(
            f"Tool selection is {percent(report.selection.accuracy)}, under "
            f"{percent(SELECTION_FLOOR)}. Sharpen the descriptions of the tools that are confused."
        )
    report.objections = _objections(report, min_pass, tolerance)
    return report


def read_baseline(path: Path, cases: Sequence[Case]) -> Report:
    try:
        baseline = Report.model_validate_json(read_text(path))
    except ValidationError:
        raise EvalError(f"{path} is not a report from `latchwork eval --json`.") from None
    if not {case.name for case in cases} & {result.name for result in baseline.cases}:
        raise EvalError(f"The baseline {path} has none of these cases.")
    return baseline


def _result(case: Case, trials: list[Outcome]) -> CaseResult:
    passed = sum(not trial.failures for trial in trials)
    return CaseResult(name=case.name, input=jsonable(case.input), passed=passed, trials=trials)


def _selection(trials: Sequence[Outcome]) -> Selection | None:
    if not (pairs := Counter(pair for trial in trials for pair in trial.choices)):
        return None
    confusion: dict[str, dict[str, int]] = {}
    for (expected, chosen), count in sorted(pairs.items()):
        confusion.setdefault(expected, {})[chosen] = count
    right = sum(row.get(expected, 0) for expected, row in confusion.items())
    return Selection(accuracy=right / pairs.total(), choices=pairs.total(), confusion=confusion)


def _compare(baseline: Report, results: Sequence[CaseResult]) -> Comparison:
    was, now = ({each.name: each.rate for each in side} for side in (baseline.cases, results))
    shared = [Change(case=name, was=was[name], now=now[name]) for name in now if name in was]
    return Comparison(
        was=fmean(each.was for each in shared),
        now=fmean(each.now for each in shared),
        worse=[each for each in shared if each.now < each.was],
        better=[each for each in shared if each.now > each.was],
        added=[name for name in now if name not in was],
        missing=[name for name in was if name not in now],
    )


def _objections(report: Report, min_pass: float | None, tolerance: float) -> list[str]:
    found, rate = [], report.pass_at[1].value
    floor = min_pass if min_pass is not None else 0 if report.comparison else 1
    if rate < floor - _ROUNDING:
        found.append(f"pass@1 is {percent(rate)}, under {percent(floor)}.")
    if compared := report.comparison:
        if compared.was - compared.now > tolerance + _ROUNDING:
            found.append(f"pass@1 fell from {percent(compared.was)} to {percent(compared.now)}.")
        # A gain elsewhere must not hide these.
        broken = [each.case for each in compared.worse if (each.was, each.now) == (1, 0)]
        found += [f"{name!r} always passed, and now never does." for name in broken]
    return found
