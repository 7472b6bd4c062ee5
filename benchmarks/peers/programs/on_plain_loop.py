"""The loop alone, which stores nothing."""

import asyncio

from book import page
from loop import ask, converse
from orders import take_orders

asyncio.run(take_orders(lambda name, prompt: converse(prompt, ask, page)))
