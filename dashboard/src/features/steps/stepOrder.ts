// The order of a run's steps, and which of them repeat.

import type { OutlineStep } from "./outlineQuery";

const MIN_ITERATION_COUNT = 3;
const MAX_ITERATION_LENGTH = 12;

export interface StepNode {
  step: OutlineStep;
  depth: number;
  startMs: number;
  endMs: number | null;
}

/** The iterations of a loop after its first. `id` is that of their first step. */
export interface RepeatGroup {
  id: string;
  iterationCount: number;
  nodes: StepNode[];
}

export type ListItem = StepNode | RepeatGroup;

export const isStepNode = (item: ListItem): item is StepNode => "step" in item;

export function hasFailed(step: OutlineStep): boolean {
  return step.status === "error" || Boolean(step.reports_failure);
}

function createNode(step: OutlineStep): StepNode {
  // `Date` keeps only milliseconds, and many steps are shorter.
  const [seconds, fraction = "0"] = step.started_at.slice(0, -1).split(".");
  const startMs = Date.parse(`${seconds}Z`) + Number(`0.${fraction}`) * 1000;
  const endMs = step.latency_ms == null ? null : startMs + step.latency_ms + (step.waited_ms ?? 0);
  return { step, depth: 0, startMs, endMs };
}

/** Iterative, because a chain can be thousands of steps deep. The steps of a cycle come last. */
export function sortDepthFirst(steps: OutlineStep[]): StepNode[] {
  const nodes = steps.map(createNode).sort((a, b) => a.startMs - b.startMs);
  const ids = new Set<string | null>(steps.map((step) => step.id));
  const children = Map.groupBy(nodes, ({ step }) =>
    ids.has(step.parent_id) ? step.parent_id : null,
  );
  const visited = new Set<StepNode>();
  const stack = [...(children.get(null) ?? []), ...nodes].reverse();
  for (let node = stack.pop(); node; node = stack.pop()) {
    if (visited.has(node)) continue;
    visited.add(node);
    for (const child of children.get(node.step.id)?.toReversed() ?? []) {
      if (!visited.has(child)) child.depth = node.depth + 1;
      stack.push(child);
    }
  }
  return [...visited];
}

function getShapeKey({ step, depth }: StepNode): string {
  // The previews of these kinds quote the model.
  const gist = ["model", "agent", "other"].includes(step.kind) && !hasFailed(step) ? "" : step.gist;
  return `${depth}|${step.name}|${step.status}|${step.changed}|${hasFailed(step)}|${gist}`;
}

/** Groups the later iterations of each sequence that occurs at least three times in a row. */
export function groupRepeats(nodes: StepNode[]): ListItem[] {
  const shapeKeys = nodes.map(getShapeKey);
  const items: ListItem[] = [];
  for (let start = 0; start < nodes.length;) {
    let [bestLength, bestCount] = [1, 1];
    let hasToolCall = false;
    const maxLength = Math.min(MAX_ITERATION_LENGTH, nodes.length - start);
    for (let length = 1; length <= maxLength; length++) {
      // A model rewords the same decision each time. Its tool call identifies the decision.
      hasToolCall ||= nodes[start + length - 1].step.kind === "tool";
      let end = start + length;
      while (
        shapeKeys[end] === shapeKeys[end - length] &&
        (hasToolCall || nodes[end].step.gist === nodes[end - length].step.gist)
      ) {
        end++;
      }
      const count = Math.floor((end - start) / length);
      if (count >= MIN_ITERATION_COUNT && count * length > bestCount * bestLength) {
        [bestLength, bestCount] = [length, count];
      }
    }
    items.push(...nodes.slice(start, start + bestLength));
    if (bestCount > 1) {
      const repeated = nodes.slice(start + bestLength, start + bestLength * bestCount);
      items.push({ id: repeated[0].step.id, iterationCount: bestCount - 1, nodes: repeated });
    }
    start += bestLength * bestCount;
  }
  return items;
}
