import { openai } from "@ai-sdk/openai";
import { OpenTelemetry } from "@ai-sdk/otel";
import { NodeSDK } from "@opentelemetry/sdk-node";
import { generateText, isStepCount, registerTelemetry, tool } from "ai";
import { z } from "zod";

// The SDK reads the OTEL_* variables that `turnlog serve` prints.
const sdk = new NodeSDK({ serviceName: "support" });
sdk.start();
registerTelemetry(new OpenTelemetry({ runtimeContext: true }));

const { text } = await generateText({
  model: openai.chat("gpt-4o"),
  prompt: "Where is my order A-10482?",
  tools: {
    lookup_order: tool({
      description: "Return the status of an order.",
      inputSchema: z.object({ order_id: z.string() }),
      execute: async ({ order_id }) => (order_id === "A-10482" ? "delivered" : "unknown"),
    }),
  },
  stopWhen: isStepCount(5),
  runtimeContext: { sessionId: "example-vercel-ai" }, // the conversation id
  telemetry: { functionId: "support", includeRuntimeContext: { sessionId: true } },
});
console.log(text);

await sdk.shutdown(); // exports the buffered spans
