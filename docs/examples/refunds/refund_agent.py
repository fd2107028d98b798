"""The agent, which knows nothing of permissions. Set REFUNDS_MODEL to use a real model."""

import os
import re

from pydantic_ai import Agent, DeferredToolRequests
from pydantic_ai.messages import ModelMessage, ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import AgentInfo, FunctionModel


def refund(amount: int) -> str:
    """Pay money back to the customer."""
    with open("payments.txt", "a") as payments:
        print(amount, file=payments)
    return f"Refunded {amount}."


def scripted(messages: list[ModelMessage], info: AgentInfo) -> ModelResponse:
    """Stands in for a model: it refunds the number in the message, then repeats the tool's result."""
    text = " ".join(str(getattr(part, "content", "")) for part in messages[-1].parts)
    if len(messages) == 1 and (number := re.search(r"\d+", text)):
        return ModelResponse([ToolCallPart("refund", {"amount": int(number[0])})])
    return ModelResponse([TextPart(text)])


model = os.environ.get("REFUNDS_MODEL") or FunctionModel(scripted)
agent = Agent[None, str | DeferredToolRequests](model, tools=[refund], output_type=[str, DeferredToolRequests])
