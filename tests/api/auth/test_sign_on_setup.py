"""Single sign-on that is set up wrongly, or whose provider misbehaves."""

import httpx2
import pytest

from latchwork import create_app
from latchwork.config import ConfigError

PUBLIC = 'public_url = "http://latchwork.test"'


@pytest.fixture
def write(issuer, tmp_path, monkeypatch):
    def write(top=PUBLIC, console=""):
        oidc = f'[oidc]\nissuer = "{issuer.url}"\naudience = "a"'
        text = f'{top}\n{oidc}\n[oidc.console]\nclient_id = "c"\n{console}'
        (path := tmp_path / "latchwork.toml").write_text(text)
        monkeypatch.setenv("LATCHWORK_CONFIG", str(path))

    return write


@pytest.mark.parametrize(
    ("top", "console", "cause"),
    [
        ("", "", "needs `public_url`"),
        (PUBLIC, 'client_secret_env = "NO_SUCH_SECRET"', "NO_SUCH_SECRET, which is not set"),
        (PUBLIC, 'client_secret = "pasted"', "client_secret_env"),
        (PUBLIC, 'scopes = ["offline_access"]', "keeps no refresh token"),
        (PUBLIC, "session_hours = 0", "oidc.console.session_hours"),
    ],
)
def test_a_mistake_stops_the_api_and_is_named(write, top, console, cause):
    write(top, console)

    with pytest.raises(ConfigError, match=cause):
        create_app()


@pytest.mark.parametrize(
    ("status", "changes", "logged"),
    [
        (500, {}, "500"),
        (200, {"issuer": "https://other.test"}, "does not match"),
        (200, {"token_endpoint": "http://other.test/token"}, "https://"),
        (200, {"authorization_endpoint": None}, "https://"),
    ],
)
async def test_an_unusable_provider_is_reported_until_it_mends(
    write, issuer, caplog, status, changes, logged
):
    write()
    good = issuer.discovery | dict.fromkeys(
        ("authorization_endpoint", "token_endpoint"), issuer.url
    )
    issuer.status, issuer.discovery = status, good | changes
    transport = httpx2.ASGITransport(create_app())

    async with httpx2.AsyncClient(base_url="http://latchwork.test", transport=transport) as http:
        page = await http.get("/console/sign-on")
        issuer.status, issuer.discovery = 200, good
        mended = await http.get("/console/sign-on", params={"next": "/" + "é" * 3000})

    assert (page.status_code, 'name="key"' in page.text) == (503, True)
    assert logged in caplog.text
    assert mended.headers["location"].startswith(f"{issuer.url}?response_type=code")
    assert len(mended.headers["set-cookie"]) < 4096
