"""Runs the `large` scenario at its smallest size. Nothing here asserts a time."""

from bench import large
from bench.rig import open_rig


async def test_every_page_is_read_and_a_user_is_erased(tmp_path, monkeypatch):
    readers = {kind: it for kind, it in large.READERS_OF.items() if "small" not in kind}
    for name, value in {"WARM_UPS": 0, "LOADS": 1, "WRITES": 2, "READERS_OF": readers}.items():
        monkeypatch.setattr(large, name, value)
    async with open_rig(tmp_path) as rig:
        figures = await large.large(rig, 1000, 3)
    assert {each["reader"] for each in figures["pages"]} == readers.keys()
    assert figures["load"]["failed"] == 0
    assert figures["rows"]["approvals"] == 200
    assert 80 < figures["erasure"]["runs"] < 130
