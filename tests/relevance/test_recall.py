"""How often the one tool that answers a query is among the best 15 of 894. `-s` shows figures."""

import json

import pytest

from latchwork.relevance import ToolIndex, describe
from latchwork.transcript import ToolSpec
from tests.gateway.asking import DATA, needs_data

pytestmark = needs_data("tool-retrieval")


def read(name):
    with (DATA / "tool-retrieval" / name).open(encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]


@pytest.fixture(scope="module")
def tools():
    return [ToolSpec(**fields) for fields in read("tools.jsonl")]


@pytest.fixture(scope="module")
def cases():
    return read("queries.jsonl")


def recall(cases, rankings):
    places = [ranking.index(case["tool"]) for case, ranking in zip(cases, rankings, strict=True)]
    shares = {k: sum(place < k for place in places) / len(cases) for k in (1, 5, 15)}
    print(", ".join(f"recall@{k} {share:.3f}" for k, share in shares.items()))
    return shares


def test_by_words_alone(tools, cases):
    index = ToolIndex(tools)
    assert recall(cases, [index.rank(case["query"]) for case in cases])[15] >= 0.93


async def test_by_words_and_meaning(tools, cases, gateway, minilm):
    index = ToolIndex(tools, (await gateway.embed(minilm, list(map(describe, tools)))).vectors)
    queries = [case["query"] for case in cases]
    vectors = (await gateway.embed(minilm, queries)).vectors
    assert recall(cases, list(map(index.rank, queries, vectors)))[15] >= 0.96
