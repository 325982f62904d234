// What a tenant with no traces sees: a key, the exporter's settings, and each framework's set-up.

import { useState } from "react";
import { Link } from "react-router";
import { request } from "@/api/client";
import { config, rootUrl } from "@/app/config";
import { canManage } from "@/app/session";
import { ActionButton } from "@/components/Buttons";
import { Loading } from "@/components/Feedback";
import { Field, Options } from "@/components/Form";
import { Payload } from "@/components/Payload";
import { ExternalLink } from "@/components/Values";

const KEY_PLACEHOLDER = "PASTE_YOUR_AGENT_KEY";
const IS_AWS = config.maxConcurrentRequests != null;
// Lambda limits a request to about 4.5 MiB. cli/output/connection_lines.py has the same values.
const BATCH_SETTINGS = IS_AWS
  ? ["export OTEL_BSP_MAX_EXPORT_BATCH_SIZE=8", "export OTEL_BSP_MAX_QUEUE_SIZE=16384"]
  : ["export OTEL_BSP_MAX_EXPORT_BATCH_SIZE=64"];
const OPENINFERENCE_URL =
  "https://github.com/Arize-ai/openinference/tree/main/python/instrumentation/openinference-instrumentation";

const FRAMEWORKS: Record<string, [instrumentation: string, conversationId: string, url: string]> = {
  "pydantic-ai": [
    "Agent.instrument_all()",
    "conversation_id= on the run",
    "https://ai.pydantic.dev/logfire/",
  ],
  "LangGraph, LangChain": [
    "LangChainInstrumentor().instrument()",
    "thread_id in the run's config",
    `${OPENINFERENCE_URL}-langchain`,
  ],
  "OpenAI Agents": [
    "OpenAIAgentsInstrumentor().instrument()",
    "using_session(id)",
    `${OPENINFERENCE_URL}-openai-agents`,
  ],
  LlamaIndex: [
    "LlamaIndexInstrumentor().instrument()",
    "using_session(id)",
    `${OPENINFERENCE_URL}-llama-index`,
  ],
  Other: [
    "its OpenTelemetry instrumentation",
    "gen_ai.conversation.id on a span around the turn",
    "https://opentelemetry.io/docs/languages/",
  ],
};

function buildExporterSettings(key: string): string {
  const url = rootUrl.href.slice(0, -1);
  return [
    `export OTEL_EXPORTER_OTLP_ENDPOINT=${url}`,
    "export OTEL_EXPORTER_OTLP_PROTOCOL=http/protobuf",
    `export OTEL_EXPORTER_OTLP_HEADERS=Authorization=Bearer%20${key}`,
    ...BATCH_SETTINGS,
    "export OTEL_ATTRIBUTE_COUNT_LIMIT=4096",
    "export OTEL_SERVICE_NAME=my-agent",
    "",
    "# Only for Langfuse's SDK, which needs no other change:",
    `export LANGFUSE_BASE_URL=${url}`,
    "export LANGFUSE_PUBLIC_KEY=turnlog",
    `export LANGFUSE_SECRET_KEY=${key}`,
  ].join("\n");
}

function FrameworkSetup() {
  const [name, setName] = useState("pydantic-ai");
  const [instrumentation, conversationId, url] = FRAMEWORKS[name];
  return (
    <div className="stack tight">
      <Field
        as="select"
        label="Framework"
        value={name}
        onChange={(event) => setName(event.target.value)}
      >
        <Options options={Object.keys(FRAMEWORKS).map((option) => [option, option])} />
      </Field>
      <p>
        Set up a tracer provider with an OTLP exporter, and use <code>{instrumentation}</code>.
        Identify the conversation with <code>{conversationId}</code>.{" "}
        <ExternalLink href={url}>Set-up guide</ExternalLink>
      </p>
    </div>
  );
}

export function FirstTraceGuide() {
  const [key, setKey] = useState<string>();
  async function createKey() {
    setKey((await request("post", "/keys", { body: { role: "agent", name: "First agent" } })).key);
  }
  const keyInstructions = (
    <>
      {canManage() ? (
        <>
          <ActionButton className="primary" onAction={createKey}>
            Create an agent key
          </ActionButton>{" "}
          Or replace
        </>
      ) : (
        "Ask an owner or admin for one. Replace"
      )}{" "}
      <code>{KEY_PLACEHOLDER}</code> with a key that you have.
    </>
  );
  return (
    <div className="panel welcome">
      <h2>Send your first trace</h2>
      <p>turnlog reads OpenTelemetry traces, which most agent frameworks can send.</p>
      <ol>
        <li>
          <strong>Get an agent key. </strong>
          {key
            ? "It is in the lines below. Copy them now: it is not shown again."
            : keyInstructions}
        </li>
        <li>
          <strong>Set these where your agent runs.</strong>
          <Payload value={buildExporterSettings(key ?? KEY_PLACEHOLDER)} previewLength={2000} />
          {IS_AWS && (
            <p className="hint">
              If spans average over 570 KB, lower the batch size: see “Sending long runs” in
              docs/operations/deploying.md.
            </p>
          )}
        </li>
        <li>
          <strong>Enable tracing.</strong>
          <FrameworkSetup />
        </li>
        <li>
          <strong>Ask your agent something. </strong>
          To explore without an agent, run <code>turnlog demo</code>.
        </li>
      </ol>
      <Loading label="Waiting for a trace…" />
      <p>
        Sent one already? <Link to="/admin/arrivals">See what arrived</Link>.
      </p>
    </div>
  );
}
