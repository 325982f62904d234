import { expect, test } from "vitest";
import { groupRepeats, isStepNode, sortDepthFirst } from "./stepOrder";

function buildSteps(overrides) {
  return overrides.map((fields, index) => ({
    id: String(index),
    parent_id: null,
    kind: "other",
    name: "step",
    status: "ok",
    gist: "",
    latency_ms: 0,
    started_at: `2027-01-01T00:00:00.${String(index).padStart(6, "0")}Z`,
    ...fields,
  }));
}

const listGroups = (steps) =>
  groupRepeats(sortDepthFirst(steps)).filter((item) => !isStepNode(item));

test("sortDepthFirst nests children, orders by microsecond, and keeps orphans and cycles", () => {
  const parentIds = ["1", "0", null, "missing", "2"];
  const steps = buildSteps(parentIds.map((id) => ({ parent_id: id }))).reverse();
  const order = sortDepthFirst(steps).map(({ step, depth }) => `${step.id}@${depth}`);
  expect(order).toEqual(["2@0", "4@1", "3@0", "0@0", "1@1"]);
});

test("groupRepeats ignores the model's wording but not the tool's arguments", () => {
  const buildLoop = (commands) =>
    buildSteps(
      commands.flatMap((gist, index) => [
        { kind: "model", name: "chat", gist: `Attempt ${index}` },
        { kind: "tool", name: "bash", gist },
      ]),
    );
  expect(listGroups(buildLoop(["ls", "ls", "ls"]))).toMatchObject([{ id: "2", iterationCount: 2 }]);
  expect(listGroups(buildLoop(["ls", "pwd", "ls"]))).toEqual([]);
});

test("groupRepeats keeps steps with different previews if no tool is called", () => {
  expect(listGroups(buildSteps([{ gist: "a" }, { gist: "b" }, { gist: "c" }]))).toEqual([]);
});
