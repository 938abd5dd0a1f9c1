"""What a newcomer meets: the API's description, an empty console, and wrong addresses."""

import jsonschema
from playwright.async_api import expect

from latchwork.api.api_docs import RESPONSES
from tests.api.console.desk import REQUEST, SENTENCE, Desk
from tests.api.console.test_inbox import button


async def test_the_api_is_described_without_the_internet(new_page, site):
    page, fetched = await new_page(), []
    page.on("request", lambda request: fetched.append(request.url))
    await page.goto("/docs")
    await page.get_by_text("Start Run", exact=True).click()
    await expect(page.locator(".body-param__example")).to_contain_text("arrived broken")
    await expect(page.locator(".response .example").first).to_contain_text("I have refunded")
    assert [url for url in fetched if not url.startswith((site.url, "data:"))] == []


async def test_every_request_body_has_an_example_that_fits(latchwork):
    document = (await latchwork.client.http.get("/openapi.json")).json()
    operations = [each for path in document["paths"].values() for each in path.values()]
    for operation in operations:
        if body := operation.get("requestBody", {}).get("content", {}).get("application/json"):
            assert body.get("examples"), f"Add {operation['operationId']} to api_docs.EXAMPLES."
            schema = body["schema"] | {"components": document["components"]}
            for example in body["examples"].values():
                jsonschema.validate(example["value"], schema)
    for name, example in RESPONSES.items():
        schema = document["components"]["schemas"][name] | {"components": document["components"]}
        jsonschema.validate(example, schema | {"required": [], "additionalProperties": False})


async def test_an_empty_console_says_what_to_do_next(latchwork, page_for):
    page = await page_for("dev", "admin")
    await page.goto("/console/")
    await expect(page.locator("main")).to_contain_text("latchwork worker APP")
    await latchwork.serve(Desk().asking())
    await page.reload()
    await page.get_by_role("link", name="Start a run").click()
    await expect(page.get_by_role("link", name="intake")).to_be_visible()


async def test_errors_are_pages_with_a_way_back(latchwork, page_for):
    run = await latchwork.run(Desk().refunding(), REQUEST)
    [approval] = await run.approvals()
    page = await page_for("ann", "approve")
    for path, status, told in (
        ("/consol", 404, "no page at this address"),
        ("/console/nowhere", 404, "no page at this address"),
        ("/console/runs/none", 404, "not allowed to see"),
        ("/console/?sort=sideways", 422, "address is not valid"),
        ("/console/agents", 403, "takes the permission"),
    ):
        assert (await page.goto(path)).status == status, path
        await expect(page.locator("main")).to_contain_text(told)
        await page.get_by_role("link", name="Go to the inbox").click()
        await expect(page.get_by_role("article", name=SENTENCE)).to_be_visible()
    assert (await latchwork.client.http.get("/consol")).json()["status"] == 404

    for form in (f"runs/{run.id}/cancel", f"approvals/{approval.id}/approve"):
        assert (await page.goto(f"/console/{form}")).status == 200
        assert page.url.endswith(form.rpartition("/")[0])
    await expect(button(page, "Approve")).to_be_visible()
