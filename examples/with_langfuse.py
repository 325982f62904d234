# /// script
# requires-python = ">=3.11"
# dependencies = [
#     "langfuse",
#     "openai",
# ]
# ///
"""Langfuse's SDK, pointed at turnlog by the LANGFUSE_* variables."""

import os

import scripted_model
from langfuse import get_client, observe, propagate_attributes
from langfuse.openai import OpenAI
from tool_loop import run_agent

os.environ["OTEL_SERVICE_NAME"] = "support"
client = OpenAI(base_url=scripted_model.start_server(), api_key="none")


@observe
def answer_question(question: str) -> str:
    with propagate_attributes(session_id="example-langfuse"):
        return run_agent(client.chat.completions.create, question)


print(answer_question("Where is my order A-10482?"))
get_client().flush()
