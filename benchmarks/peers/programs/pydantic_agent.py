"""Pydantic AI's agent. In the workflow's module, Temporal's sandbox would build it again for every run."""

from book import page
from orders import INSTRUCTIONS, MODEL
from pydantic_ai import Agent
from pydantic_ai.durable_exec.temporal import TemporalDurability

agent = Agent(
    f"openai-chat:{MODEL}", name="reader", instructions=INSTRUCTIONS, tools=[page], capabilities=[TemporalDurability()]
)
