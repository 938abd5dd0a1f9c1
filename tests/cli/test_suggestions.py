"""The commands that are suggested for a waiting run."""

import pytest

from latchwork.cli.render.endings import _ways_to_end_wait
from latchwork.views import OpenCall, Run


@pytest.mark.parametrize(("tenant", "option"), [("default", ""), ("acme", " --tenant acme")])
def test_a_suggested_callback_goes_to_the_tenant_of_its_run(tenant, option):
    run = Run.model_construct(id="run_1", tenant=tenant)
    call = OpenCall.model_construct(call="1.0", wait="callback", callback="paid:7")

    assert _ways_to_end_wait(run, call)[0] == f"callback paid:7{option} --data JSON"
