"""`latchwork tenants`, `latchwork keys` and `--tenant`, against a running `latchwork dev`."""

import json

from tests.cli.conftest import dev  # noqa: F401
from tests.cli.shell import complaint


def test_a_tenant_from_its_creation_to_its_erasure(dev):  # noqa: F811
    def said(line, **variables):
        done = dev(line, **variables)
        assert done.returncode == 0, done.stderr
        return done.stdout + done.stderr

    assert "no tenant 'acme'" in complaint(dev("keys create app --tenant acme --can run"))
    assert "keys create NAME --tenant acme" in said("tenants create acme --daily-cap 5")
    assert "$40" in said("tenants cap acme --monthly-cap 40 --daily-cap none")
    said("keys create app --tenant acme --can run --expires 2999-01-31")
    key = dev("keys rotate app --tenant acme --overlap 0").stdout.strip()
    [holder] = json.loads(said("keys list --tenant acme --json"))
    assert (holder["name"], len(holder["keys"])) == ("app", 1)

    as_app = {"LATCHWORK_URL": str(dev.api().base_url), "LATCHWORK_API_KEY": key}
    run = dev("run echo Hello --detach", **as_app).stdout.strip()
    assert run in said("runs --tenant acme --json")
    assert run not in said("--tenant default runs --json")
    said("tenants suspend acme")
    assert "suspended" in complaint(dev("runs", **as_app))
    assert "--yes" in complaint(dev("tenants erase acme"))
    said("tenants erase acme --yes")
    assert "erased" in said("tenants list")
