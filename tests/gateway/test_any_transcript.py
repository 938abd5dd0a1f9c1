"""Whatever was said, the strict mock accepts the request, and it extends the one before."""

from hypothesis import given, seed, settings
from hypothesis import strategies as st

from latchwork.gateway import Model, Request, render
from latchwork.gateway.apis import API_FORMATS
from latchwork.transcript import Message, Native, ToolCall
from tests.gateway.asking import spec
from tests.provider import APIS, Received
from tests.provider.rules import refusal_of

texts = st.sampled_from(["", " \n", "Continue.", "\x00\ud800"]) | st.text(max_size=8)
names = st.sampled_from(["a", "a.b", "a_b", "", "a\n", "é", "x" * 65, "1a", "-" * 64])
ids = st.sampled_from(["", "a", "b", "c00000001", "a.b", "a b", "i" * 41, "i" * 65])
arguments = texts | st.sampled_from(
    ["{}", '{"a": 1}', "[1]", '{"a": NaN}', '{"a": 1e999}', '{"a": "\\ud800"}', "[" * 5000]
)
menus = st.none() | st.lists(names, max_size=3).map(tuple)
models = st.builds(
    Model,
    api=st.sampled_from([*APIS, "gemini"]),
    name=st.just("m"),
    narrow_menu=st.none() | st.just(True),
) | st.sampled_from(
    [Model(api="chat", name=f"{it}-3", dialect=it) for it in ("mistral", "gemini", "deepseek")]
)
users = st.builds(Message, st.just("user"), texts)
results = st.builds(Message, st.just("tool"), texts, failed=st.booleans())
assistants = st.builds(
    Message,
    st.just("assistant"),
    texts,
    st.lists(st.builds(ToolCall, names, arguments, ids), max_size=3).map(tuple),
    st.sampled_from([None, *(Native(api, "another", [{"type": "thinking"}]) for api in APIS)]),
    menus,
)
toolsets = st.lists(names, unique=True).map(lambda chosen: [spec(name) for name in chosen])
quickly = settings(max_examples=150, deadline=None, database=None)


def received(model, instructions, tools, messages, menu):
    body = render(Request(model, instructions, tools, messages, 100, menu))
    return Received(model.api, body, API_FORMATS[model.api].headers(model), named=model.name)


@seed(1)
@quickly
@given(models, texts, toolsets, st.lists(users | assistants | results, max_size=8), menus)
def test_any_messages_in_any_order_are_accepted(model, instructions, tools, messages, menu):
    assert refusal_of(received(model, instructions, tools, messages, menu)) is None


@seed(2)
@quickly
@given(models, texts, toolsets, st.lists(users | assistants, max_size=8), st.data())
def test_each_request_extends_the_last(model, instructions, tools, messages, data):
    transcript, last = [], []
    for message in messages:
        if message.role == "assistant":
            request = received(model, instructions, tools, transcript, message.menu)
            assert refusal_of(request) is None
            assert request.prefixes()[: len(last)] == last
            last = request.prefixes()
        transcript += [message, *(data.draw(results) for _ in message.calls)]


def test_the_spelling_of_json_does_not_drift():
    """A stored step is rebuilt against the hash of these bytes, whatever has been upgraded."""
    model = Model(
        api="chat", name="m", stream=False, settings={"n_": [1e16, 1e-7, 0.1, 1.0, 10**30]}
    )

    body = render(Request(model, "", (), [Message("user", '\x1f\x7f\n"é\u2028/')], 100))

    assert body.decode() == (
        '{"model":"m","messages":[{"role":"user","content":"\\u001f\x7f\\n\\"é\u2028/"}],'
        f'"max_tokens":100,"n_":[1e+16,1e-7,0.1,1.0,{10**30}]}}'
    )
