"""Text and TIFF attachments, as people save them, reach every provider in a form that it takes."""

import json
from io import BytesIO

import pytest
from PIL import Image

from latchwork import Agent, ApiError, Attachment, Redact, Scripted, tool, use
from latchwork.store import transcripts
from latchwork.tiff import with_tiffs_as_pages
from tests.provider import APIS, Say, Use
from tests.support.identical import assert_identical, export_of

CSV = "vendor;total\nMüller & Söhne;1.234,50 €\nCafé Noël;£12\n"


def tiff(*pages, **options):
    written = BytesIO()
    pages[0].save(written, "TIFF", save_all=True, append_images=pages[1:], **options)
    return Attachment(written.getvalue(), "scan.tif")


def fax(pages):
    return tiff(*[Image.new("1", (1728, 1100), 1)] * pages, compression="group4", dpi=(200, 100))


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_text_is_the_same_however_it_was_saved(encoding, ending):
    file = Attachment(CSV.replace("\n", ending).encode(encoding))

    assert (file.text, file.media_type, Attachment(file.data)) == (CSV, "text/plain", file)


@pytest.mark.parametrize("text", ["Total: £5", "Tea;€5;€6", "É", "a;b\n½;¼", "Größe: 5 m²"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_short_text_is_not_mistaken_for_another_encoding(text, encoding):
    assert Attachment(text.encode(encoding)).text == text


def test_xml_is_read_in_the_encoding_that_it_names():
    xml = '<?xml version="1.0" encoding="ISO-8859-2"?><vendor>Łódź Spółka</vendor>'

    file = Attachment(xml.encode("iso-8859-2"))

    assert (file.text, Attachment(file.data)) == (xml, file)


@pytest.mark.parametrize(
    "data",
    [
        b"",
        b"\xef\xbb\xbf",
        b"PK\3\4\x14\0\6\0",
        bytes(range(256)),
        "Счёт на оплату услуг".encode("cp1251"),
        "Dvořák;12 Kč".encode("cp1250"),
        CSV.encode("cp1252"),
        '<?xml version="1.0" encoding="ISO-8859-1"?><total>5 €</total>'.encode("cp1252"),
        b'<?xml version="1.0" encoding="unheard-of"?><vendor>\xe9</vendor>',
    ],
)
def test_what_is_not_known_text_is_refused(data):
    with pytest.raises(ValueError, match=r"a\.csv is"):
        Attachment(data, "a.csv")


async def test_each_page_of_a_tiff_looks_as_it_should():
    grey = Image.new("I;16", (8, 8), 30_000)
    grey.paste(Image.new("I;16", (4, 8), 60_000))
    turned = tiff(Image.new("RGB", (8, 4), "red"), tiffinfo={274: 6})
    mixed = tiff(grey, Image.new("RGBA", (8, 8), (0, 0, 0, 0)), Image.new("CMYK", (8, 8)))

    files = await with_tiffs_as_pages([fax(1), turned, mixed])

    faxed, upright, deep, clear, inked = (Image.open(BytesIO(file.data)) for file in files)
    assert (faxed.size, upright.size) == ((1571, 2000), (4, 8))
    assert deep.getpixel((7, 0)) == pytest.approx(127, abs=8)
    assert clear.getpixel((0, 0)) == inked.getpixel((0, 0)) == (255, 255, 255)
    assert files[-1].name == "scan.tif, page 3 of 3"


async def test_a_tiff_that_cannot_be_sent_is_refused_with_the_cause(latchwork):
    small = Image.new("1", (8, 8))
    for files, why in (
        ([Attachment(fax(1).data[:20], "cut.tif")], "cut.tif cannot be attached: it is damaged"),
        ([tiff(*[small] * 21)], "it has 21 pages"),
        ([tiff(*[small] * 11)] * 2, "These make 22"),
    ):
        with pytest.raises(ApiError, match=why) as refusal:
            await latchwork.client.start("desk", "Read", attachments=files)
        assert refusal.value.status == 422


@pytest.mark.parametrize("api", APIS)
async def test_every_provider_gets_redacted_text_and_pages(
    latchwork, latchwork_workbench, provider, api
):
    @tool.read
    def order() -> list:
        """Fetch the order."""
        return [Attachment(b"<po>bo@example.com</po>", "po.xml"), fax(1)]

    provider.queue(Say(calls=[Use("order")]), Say("They match."))
    agent = Agent("desk", provider.alias(api), tools=[order], redact=Redact(mask=["card"]))
    text = f"{CSV}ann@example.com;4242 4242 4242 4242"
    files = [Attachment(text.encode("utf-16"), "invoice.csv"), fax(2)]

    run = await latchwork.run(agent, "", attachments=files)

    sent = json.dumps(json.loads(provider.requests[-1].raw), ensure_ascii=False)
    assert (run.output, sent.count("iVBORw0KGgo")) == ("They match.", 3)
    for part in ("invoice.csv", "Müller & Söhne;1.234,50 €", "[card ending 4242]", "<po><email_"):
        assert part in sent
    assert "@example.com" not in sent
    export = await export_of(latchwork, run)
    stored = transcripts.load(export.messages[0].body).attachments[0]
    assert stored.text == f"{CSV}ann@example.com;[card ending 4242]"
    assert (await latchwork.client.request(run.id, (await run.steps("model"))[-1].number)).verified
    await assert_identical(export, agent, latchwork_workbench)


async def test_a_scripted_model_sees_redacted_text_and_a_tools_file_obeys_max_output(latchwork):
    @tool.read(max_output=100)
    def ledger() -> Attachment:
        """Fetch the ledger."""
        return Attachment(b"1,2\n" * 1000, "ledger.csv")

    def answer(seen):
        return str("@" in seen.messages[0].attachments[0].text)

    agent = Agent("desk", Scripted([use("ledger"), answer]), tools=[ledger], redact=True)
    run = await latchwork.run(agent, "Read", attachments=[Attachment(b"To: ann@example.com")])

    [result] = await run.results()
    assert (run.output, 0 < result.count("1,2") < 30) == ("False", True)
