"""Picks, from an agent's many tools, those that bear on what the user asked.

The tools are ranked by the words of their descriptions, and also by embeddings if the agent has an
embedding model. The best are stored on the run as its *shortlist*. That list changes only when the
user says more or the model calls `find_tools`, because each change of the tools starts a new epoch
and so loses the provider's cache.
"""

import asyncio
import time
from collections.abc import Sequence
from dataclasses import replace

from latchwork import telemetry
from latchwork.activities.context.menu import Menu, needs_ranking, permitted
from latchwork.activities.model import metering
from latchwork.activities.runtime.attempt import Stopped
from latchwork.activities.runtime.loaded_run import Grant, LoadedRun
from latchwork.agents.tools.builtins import BUILTINS
from latchwork.gateway import Account, ModelError, Tokens
from latchwork.machine.stops import StopReason
from latchwork.redaction import Redactor
from latchwork.relevance import ToolIndex, describe
from latchwork.store.guards import call_history
from latchwork.text import as_text

RECENT_TOOLS = 5
"""How many of the thread's most recently used tools are on the shortlist, whatever their rank."""
RECENT_MESSAGES, QUERY_CHARACTERS = 3, 2000
"""How many of the user's latest messages the tools are ranked against, and how much of each."""


async def most_relevant(loaded_run: LoadedRun, grant: Grant, menu: Menu) -> Menu:
    """Narrow a menu to the run's shortlist, and first rank the tools if the run has no list.

    Args:
        loaded_run: The run.
        grant: What it may do at this moment.
        menu: The whole menu, which is returned as it is if the run has few tools.
    """
    if needs_ranking(loaded_run, grant) and loaded_run.run.shortlist is None:
        ranked = await _store_shortlist(loaded_run, grant)
        loaded_run = replace(loaded_run, run=replace(loaded_run.run, shortlist=ranked))
    return shortlisted(loaded_run, grant, menu)


def shortlisted(loaded_run: LoadedRun, grant: Grant, menu: Menu) -> Menu:
    """Narrow a menu to the stored shortlist, the tools that those depend on, and the built-ins.

    Args:
        loaded_run: The run.
        grant: What it may do at this moment.
        menu: The whole menu, which is returned as it is if the run has few tools.
    """
    if not needs_ranking(loaded_run, grant):
        return menu
    toolbox = loaded_run.agent.toolbox
    wanted = [name for name in loaded_run.run.shortlist or () if name in toolbox]
    for name in wanted:  # The list grows during the loop, so `after` is followed all the way.
        wanted += [earlier for earlier in toolbox[name].after if earlier not in wanted]
    return menu.within({*wanted, *BUILTINS})


def rankable_tools(loaded_run: LoadedRun, grant: Grant) -> set[str]:
    """Return the tools that can be shortlisted. Built-in tools are not, since they always stay.

    Args:
        loaded_run: The run.
        grant: What it may do at this moment.
    """
    return set(permitted(loaded_run, grant)) - BUILTINS.keys()


async def tool_index(loaded_run: LoadedRun, embedder: Account | None = None) -> ToolIndex:
    """Return the search index of a run's tools, which a worker builds once for each definition.

    Args:
        loaded_run: The run.
        embedder: The embedding model's account, if the index is to have embeddings. If it must be
            built, this run pays for them.
    """
    indexes, pinned = loaded_run.attempt.runtime.indexes, loaded_run.pinned
    # Vectors from a tenant's own endpoint must not rank the tools of another tenant's runs.
    owner = f"{embedder.tenant}/" if embedder and embedder.tenant else ""
    if (key := (owner + loaded_run.run.definition, embedder is not None)) not in indexes:
        specs = [pinned.tools[name].spec for name in pinned.listed]
        texts = list(map(describe, specs))
        vectors = await _embed(loaded_run, embedder, texts) if embedder else None
        indexes[key] = await asyncio.to_thread(ToolIndex, specs, vectors)
    return indexes[key]


async def _store_shortlist(loaded_run: LoadedRun, grant: Grant) -> list[str]:
    """Rank the run's tools, and store and return its shortlist."""
    run, pool = loaded_run.run, loaded_run.attempt.pool
    # The query has several messages, since the last, such as "yes, go ahead", may say nothing.
    said = await call_history.recent_user_messages(pool, run.id, RECENT_MESSAGES)
    query = "\n".join(it[:QUERY_CHARACTERS] for it in dict.fromkeys([*said, as_text(run.input)]))
    index, vector, how = await tool_index(loaded_run), None, "words"
    if "embedding" in loaded_run.pinned.models:
        try:
            gateway, model = loaded_run.attempt.runtime.gateway, loaded_run.model("embedding")
            embedder = await gateway.account(model, run.tenant, run.region)
            with_embeddings = await tool_index(loaded_run, embedder)
            redacted = Redactor(loaded_run.pinned.redact, run.salt).text(query)
            [vector] = await _embed(loaded_run, embedder, [redacted])
            index, how = with_embeddings, "words and embeddings"
        except ModelError:
            how = "words alone, as the embedding model failed"
        except Stopped as stop:
            # A worker's first run pays to embed all the tools, and must not halt because of that.
            if stop.reason is not StopReason.BUDGET:
                raise
            how = "words alone, as the budget has no room for embeddings"
    allowed = rankable_tools(loaded_run, grant)
    ranked = [name for name in index.rank(query, vector) if name in allowed]
    recent = await call_history.recent_tools(pool, run.id, RECENT_TOOLS)
    best = ranked[: loaded_run.agent.context.shortlist]
    shortlist = list(dict.fromkeys([*best, *(name for name in recent if name in allowed)]))
    async with loaded_run.attempt.transaction() as tx:
        tx.run.shortlist = shortlist
        text = f"Offering {len(shortlist)} of {len(allowed)} tools, ranked by {how}."
        tx.step("guard", "relevance", text, tools=shortlist)
    return shortlist


async def _embed(
    loaded_run: LoadedRun, account: Account, texts: list[str]
) -> Sequence[Sequence[float]]:
    """Embed some texts. Like any model call, this is charged to the run and recorded as a step."""
    attempt, model = loaded_run.attempt, account.model
    size = sum(len(text.encode()) for text in texts)
    async with attempt.transaction() as tx:
        reserved = await metering.reserve(tx, loaded_run, "embedding", account, size, 0)
    charge = reserved.charge
    status, text, started = "answer", None, time.monotonic()
    try:
        embeddings = await attempt.runtime.gateway.embed(model, texts, account)
        counted = embeddings.tokens or Tokens(size // 4, 0)
        charge = replace(metering.charge_for(model, counted), estimated=not embeddings.tokens)
        return embeddings.vectors
    except ModelError as error:
        status, text = "error", str(error)
        charge = charge if error.may_have_cost else metering.NO_CHARGE
        raise
    finally:
        detail = charge.detail()
        detail.update(stage="embedding", seconds=time.monotonic() - started)
        detail["server"] = telemetry.server_of(account)
        async with attempt.transaction() as tx:
            reserved.correct(tx, charge)
            tx.step("model", model.label, text, status=status, **detail)
