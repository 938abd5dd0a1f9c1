"""An agent that pays the invoices of two companies, each of which is a tenant.

Start with `agent.py`. `books.py` stands in for your accounting system and your bank, `bank.py` for
your handler of the bank's webhook, and `script.py` for a model. `invoices/` has samples to send.
"""

from pathlib import Path

SAMPLE_INVOICES = Path(__file__).with_name("invoices")
