import { expect, test } from "vitest";
import { type Finding, orderFindings } from "./findingOrder";

function buildFinding(index: number, kind: Finding["kind"], severity = "warning") {
  return { turn_id: `t${index}`, turn_index: index, kind, severity } as Finding;
}

function getLeading(findings: Finding[], costs: Record<number, number> = {}) {
  const cost_cents = Object.entries(costs).map(([index, value]) => ({
    turn_id: `t${index}`,
    turn_index: Number(index),
    value,
  }));
  const { ordered, leadingCount } = orderFindings(findings, { latency_ms: [], cost_cents });
  return ordered.slice(0, leadingCount).map(({ turn_index, kind }) => `${turn_index} ${kind}`);
}

test("the largest cost spike leads, not the earliest", () => {
  const findings = [1, 2, 3].map((index) => buildFinding(index, "cost_spike"));
  expect(getLeading(findings, { 1: 5, 2: 90, 3: 7 })).toEqual(["2 cost_spike"]);
});

test("every warning of the turn with the most warnings leads", () => {
  const findings = [
    buildFinding(1, "context_growth", "note"),
    buildFinding(2, "cost_spike"),
    buildFinding(3, "tool_error"),
    buildFinding(9, "cost_spike"),
    buildFinding(9, "tool_error"),
  ];
  expect(getLeading(findings, { 2: 50, 9: 10 })).toEqual([
    "2 cost_spike",
    "9 cost_spike",
    "9 tool_error",
  ]);
});
