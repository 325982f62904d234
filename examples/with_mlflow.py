# /// script
# requires-python = ">=3.11"
# dependencies = [
#     "mlflow-skinny",
#     "openai",
#     "opentelemetry-exporter-otlp-proto-http",
#     "opentelemetry-sdk",
# ]
# ///
"""MLflow Tracing, exporting over OTLP instead of to a tracking server."""

import os

import mlflow
import scripted_model
from openai import OpenAI
from tool_loop import run_agent

# MLflow exports over OTLP only if the trace-specific endpoint is set.
endpoint = os.environ["OTEL_EXPORTER_OTLP_ENDPOINT"]
os.environ["OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"] = f"{endpoint}/v1/traces"
os.environ["OTEL_SERVICE_NAME"] = "support"
mlflow.openai.autolog()
client = OpenAI(base_url=scripted_model.start_server(), api_key="none")


@mlflow.trace
def answer_question(question: str) -> str:
    mlflow.get_current_active_span().set_attribute("session.id", "example-mlflow")
    return run_agent(client.chat.completions.create, question)


print(answer_question("Where is my order A-10482?"))
