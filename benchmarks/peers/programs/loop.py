"""An agent loop on the OpenAI client, for the contestants that bring none."""

import json

from openai import AsyncOpenAI
from orders import INSTRUCTIONS, MODEL

FIELDS = {"book": {"type": "string"}, "number": {"type": "integer"}, "size": {"type": "integer"}}
PAGE = {
    "name": "page",
    "description": "Return a page of a book.",
    "parameters": {"type": "object", "properties": FIELDS, "required": list(FIELDS)},
}
client = AsyncOpenAI()


async def ask(messages):
    tools = [{"type": "function", "function": PAGE}]
    completion = await client.chat.completions.create(model=MODEL, messages=messages, tools=tools)
    return completion.choices[0].message.model_dump(exclude_none=True)


async def converse(prompt, ask, page):
    messages = [{"role": "system", "content": INSTRUCTIONS}, {"role": "user", "content": prompt}]
    while (reply := await ask(messages)).get("tool_calls"):
        messages.append(reply)
        for call in reply["tool_calls"]:
            result = await page(**json.loads(call["function"]["arguments"]))
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
    return reply["content"]
