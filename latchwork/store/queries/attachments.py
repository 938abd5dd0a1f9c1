"""Finds the files that an approver is shown, and reads one for a download.

The files stay in their messages. An approval only lists them, with the place of each, so that a
page of approvals can be read without loading any file.
"""

from typing import Any

from latchwork import views
from latchwork.store import transcripts
from latchwork.store.auth.access import SEES_APPROVAL, one_visible
from latchwork.store.auth.principals import Principal
from latchwork.store.db.database import Queryable
from latchwork.store.errors import NotFound

# A fork has its source's messages up to where it left. A child run works on its parent's task, so
# the files that came with that task are shown too, but not the results of the parent's calls.
# Earlier runs of the thread are left out, as they are from all that an approver sees.
_MESSAGES = """
    with recursive source as (
        select id, parent, forked_from, first_message, 2147483647 as upto, true as is_own
        from runs where id = $1
        union all
        select runs.id, runs.parent, runs.forked_from, runs.first_message,
               case when runs.id = source.parent then 2147483647
               else least(source.upto, source.first_message) end,
               is_own and runs.id is distinct from source.parent
        from runs join source on runs.id in (source.parent, source.forked_from))
    select run, number, body from messages join source on run = source.id
    where number < upto and case when strpos(body::text, '"attachments"') > 0
          then is_own or body->>'role' = 'user' end
    order by is_own, number
"""


async def of_run(db: Queryable, run_id: str) -> list[dict[str, Any]]:
    """Return a description of each distinct file that a run has so far, for `ApprovalRow`.

    Args:
        db: The database.
        run_id: The run's id.
    """
    found: dict[str, dict[str, Any]] = {}
    for run, number, body in await db.fetch(_MESSAGES, run_id):
        for index, file in enumerate(transcripts.load(body).attachments):
            about = {"name": file.name, "media_type": file.media_type, "size": len(file.data)}
            place = {"number": len(found) + 1, "run": run, "message": number, "index": index}
            found.setdefault(file.sha256, about | place)
    return list(found.values())


async def read(
    db: Queryable, principal: Principal, approval_id: str, number: int
) -> tuple[views.AttachmentInfo, bytes]:
    """Return the description and the content of one of an approval's attachments.

    Args:
        db: The database.
        principal: The reader.
        approval_id: The approval's id.
        number: The attachment's number, from 1.

    Raises:
        NotFound: There is no such approval or attachment, or the principal may not see it.
    """
    sql = f"""select approvals.attachments from approvals join runs on runs.id = approvals.run
              where {SEES_APPROVAL} and approvals.id = $3"""
    [listed] = await one_visible(db, principal, sql, "approval", approval_id)
    if it := next((each for each in listed if each["number"] == number), None):
        sql = "select body from messages where run = $1 and number = $2"
        if body := await db.fetchval(sql, it["run"], it["message"]):
            return views.AttachmentInfo(**it), transcripts.load(body).attachments[it["index"]].data
    raise NotFound(f"Approval {approval_id} has no attachment {number}.")
