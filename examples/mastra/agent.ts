import { openai } from "@ai-sdk/openai";
import { Mastra } from "@mastra/core";
import { Agent } from "@mastra/core/agent";
import { createTool } from "@mastra/core/tools";
import { Observability } from "@mastra/observability";
import { OtelExporter } from "@mastra/otel-exporter";
import { z } from "zod";

// Mastra takes the endpoint as an option, and the SDK below it reads OTEL_EXPORTER_OTLP_HEADERS.
const endpoint = `${process.env.OTEL_EXPORTER_OTLP_ENDPOINT}/v1/traces`;
const exporter = new OtelExporter({ provider: { custom: { endpoint, protocol: "http/protobuf" } } });

const lookup_order = createTool({
  id: "lookup_order",
  description: "Return the status of an order.",
  inputSchema: z.object({ order_id: z.string() }),
  execute: async ({ order_id }) => (order_id === "A-10482" ? "delivered" : "unknown"),
});
const support = new Agent({
  id: "support",
  name: "support",
  instructions: "Answer customers.",
  model: openai.chat("gpt-4o"),
  tools: { lookup_order },
});
const observability = new Observability({
  configs: { default: { serviceName: "support", exporters: [exporter] } },
});
const mastra = new Mastra({ agents: { support }, observability, logger: false });

const { text } = await mastra.getAgent("support").generate("Where is my order A-10482?", {
  memory: { thread: "example-mastra", resource: "user_7" }, // the thread is the conversation id
});
console.log(text);

await observability.shutdown(); // exports the buffered spans
