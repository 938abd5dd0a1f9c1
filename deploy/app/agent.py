"""A stand-in for your app. It needs no provider's key."""

from latchwork import Agent, Scripted, tool, use


@tool.irreversible(summary="Refund ${amount} on order {order}")
def refund(order: str, amount: int) -> str:
    """Refund an order."""
    return f"Refunded ${amount}."


model = Scripted([use("refund", order="7", amount=420), lambda t: t.results[-1].text])
desk = Agent("desk", model, "You handle refunds.", tools=[refund])
