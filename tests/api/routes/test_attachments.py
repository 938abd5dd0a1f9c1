"""An approver sees the run's files, and can download them safely."""

import asyncio
from importlib.resources import files

import pytest

from latchwork import Agent, ApiError, Attachment, Scripted, tool, use
from latchwork.cli.commands import attachments as command
from latchwork.cli.errors import CommandError
from latchwork.views import AttachmentInfo
from tests.store.erasure.catalogue import sightings
from tests.support.plans import follower, plan

INVOICE = Attachment(b"\x89PNG\r\n<script>1</script>", '../"canary"\r\n.html')
RECEIPT = Attachment(b"\xff\xd8\xff a receipt", "receipt.jpeg")


@tool.irreversible
def pay() -> str:
    """Pay."""
    return "paid"


@tool.read
def receipt() -> Attachment:
    """Fetch the receipt."""
    return RECEIPT


@pytest.fixture
async def run(latchwork):
    turns = plan(use("receipt"), use("pay"))
    return await latchwork.run(follower(pay, receipt), turns, attachments=[INVOICE], user="ada")


async def test_an_approver_downloads_the_input_and_what_tools_returned(latchwork, run):
    ann, eve = (
        await latchwork.client_for("ann", "approve"),
        await latchwork.client_for("eve", "run"),
    )
    [approval] = await ann.approvals()

    response = await ann.http.get(f"/v1/approvals/{approval.id}/attachments/1")

    assert [(it.number, it.name, it.filename, it.size) for it in approval.attachments] == [
        (1, INVOICE.name, "canary.png", len(INVOICE.data)),
        (2, RECEIPT.name, "receipt.jpg", len(RECEIPT.data)),
    ]
    assert (response.content, await ann.attachment(approval.id, 2)) == (INVOICE.data, RECEIPT.data)
    assert response.headers["content-type"] == "image/png"
    assert response.headers["content-disposition"] == "attachment; filename*=UTF-8''canary.png"
    assert response.headers["x-content-type-options"] == "nosniff"
    boss = await latchwork.client_for("boss", "admin", tenant="acme")
    for client, number in ((eve, 1), (boss, 1), (ann, 0), (ann, 3), (ann, 10**30)):
        with pytest.raises(ApiError) as refusal:
            await client.attachment(approval.id, number)
        assert refusal.value.status == 404

    await run.cancel()
    await latchwork.client.erase(user="ada")
    assert await sightings((await latchwork.backend()).pool, "canary") == set()


async def test_a_fork_and_a_child_show_their_task_but_a_later_run_does_not(latchwork):
    payer = Agent("payer", Scripted([use("pay"), "Paid."]), description="Pays.", tools=[pay])
    agent, client = follower(payer, pay, receipt), latchwork.client

    async def names(run):
        [approval] = await client.approvals(run=(await client.wait(run.id)).id)
        return [file.name for file in approval.attachments]

    turns = plan(use("receipt"), use("payer", input="Pay."))
    assert await names(await latchwork.run(agent, turns, attachments=[INVOICE])) == [INVOICE.name]
    turns = plan(use("receipt"), use("pay"))
    first = await (await latchwork.run(agent, turns, attachments=[INVOICE], thread="t")).reject()
    fork = await client.fork(first.id, step=(await first.steps("tool"))[0].number, dry_run=False)
    assert await names(fork) == [INVOICE.name, RECEIPT.name]
    assert await names(await latchwork.run(agent, plan(use("pay")), thread="t")) == []


async def test_the_command_saves_them_and_replaces_nothing(latchwork, run, tmp_path, monkeypatch):
    loop, [approval] = asyncio.get_running_loop(), await run.approvals()

    def with_client(work):
        return asyncio.run_coroutine_threadsafe(work(latchwork.client), loop).result()

    monkeypatch.setattr(command, "with_client", with_client)
    await asyncio.to_thread(command.attachments, approval.id, tmp_path)

    saved = {path.name: path.read_bytes() for path in tmp_path.glob("[0-9]-*")}
    assert saved == {"1-canary.png": INVOICE.data, "2-receipt.jpg": RECEIPT.data}
    (tmp_path / "1-canary.png").write_text("mine")
    with pytest.raises(CommandError, match="exists, with other content"):
        await asyncio.to_thread(command.attachments, approval.id, tmp_path)


async def test_the_migration_lists_the_files_of_waiting_approvals(latchwork, run):
    [path] = [it for it in files("latchwork.store.migrations").iterdir() if "_routing" in it.name]
    [backfill] = [it for it in path.read_text().split(";") if "set attachments" in it]
    before, pool = await run.approvals(), (await latchwork.backend()).pool

    await pool.execute(f"update approvals set attachments = '[]'; {backfill}")

    assert await run.approvals() == before
    assert await latchwork.client.attachment(before[0].id, 2) == RECEIPT.data


@pytest.mark.parametrize(
    ("name", "safe"),
    [
        ("", "file.pdf"),
        ("a.pdf.exe", "a_pdf.pdf"),
        ("C:\\x\u202e.bat", "C_x.pdf"),
        ("..", "file.pdf"),
    ],
)
def test_a_filename_has_no_path_and_a_true_extension(name, safe):
    assert (
        AttachmentInfo(number=1, name=name, media_type="application/pdf", size=1).filename == safe
    )
