"""What your handler of the bank's webhook does, once it has checked the bank's signature."""

from latchwork import Client
from latchwork.examples.accounts_payable.books import Payment


async def report_payment(client: Client, payment: Payment) -> None:
    """Tell the run that waits for a payment that the bank has settled or returned it.

    Args:
        client: A client in the payment's tenant, with the permission `latchwork:callback`.
        payment: The payment, as the bank's webhook describes it.
    """
    name = f"payment:{payment.id}"
    key = f"{name}:{payment.status}"  # Banks repeat their webhooks. With a key, that is harmless.
    if payment.status == "settled":
        await client.callback(name, payment.settlement.model_dump(), idempotency_key=key)
    elif payment.status == "returned":
        await client.callback(name, error="The bank returned the payment.", idempotency_key=key)
