import { expect, test } from "vitest";
import { buildDefinition, createDraft } from "./draft";
import type { Evaluator } from "./evaluators";

test.each([
  {
    type: "rule",
    scope: "turn",
    filter: { tag: ["a&b", "c d"], min_cost_cents: 2 },
    checks: { contains: ["two\nlines"], max_latency_ms: 0, json_schema: { type: "object" } },
  },
  {
    type: "llm",
    scope: "conversation",
    filter: {},
    instructions: "Resolved?",
    sample_rate: 0.07,
    daily_limit: 0,
    daily_budget_cents: 29,
  },
])("an unedited $type draft returns the saved definition", (definition) => {
  const saved = definition as unknown as Evaluator;
  expect(buildDefinition(createDraft(saved.type, saved))).toEqual(definition);
});

test("typed checks and filters are parsed", () => {
  const checks = { contains: "kind regards\n\n  \nthanks", max_cost_cents: "2.5" };
  const draft = { ...createDraft("rule"), checks, filter: " ?tag=web&tag=app " };
  expect(buildDefinition(draft)).toMatchObject({
    filter: { tag: ["web", "app"] },
    checks: { contains: ["kind regards", "thanks"], max_cost_cents: 2.5 },
  });
});
