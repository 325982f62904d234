// Applies the events of a turn's stream to its outline.

import type { Outline, OutlineState, OutlineStep } from "./outlineQuery";

interface ListChange<T> {
  length: number;
  /** The new and changed items, by index. */
  items: Record<number, T>;
}

export interface OutlineChange {
  fields: Partial<Outline>;
  tool_calls: ListChange<Outline["tool_calls"][number]>;
  retrievals: ListChange<Outline["retrievals"][number]>;
  step_count: number;
  markdown: OutlineState["markdown"];
}

function applyListChange<T>(previous: T[], { length, items }: ListChange<T>): T[] {
  return Array.from({ length }, (_, index) => items[index] ?? previous[index]);
}

/**
 * Returns `state` after `change` and the `steps` that preceded it. Returns null if the result is
 * incomplete, as when the turn has been merged with another.
 */
export function applyChange(
  state: OutlineState,
  steps: OutlineStep[],
  change: OutlineChange,
): OutlineState | null {
  const { turn, markdown = {} } = state;
  const stepsById = new Map([...turn.steps, ...steps].map((step) => [step.id, step]));
  const calls = applyListChange(turn.tool_calls, change.tool_calls);
  const hits = applyListChange(turn.retrievals, change.retrievals);
  if (stepsById.size !== change.step_count || ![...calls, ...hits].every(Boolean)) return null;
  const unchangedTrees = Object.entries(markdown).filter(([name]) => !(name in change.fields));
  return {
    ...state,
    turn: {
      ...turn,
      ...change.fields,
      steps: [...stepsById.values()],
      tool_calls: calls,
      retrievals: hits,
    },
    markdown: { ...Object.fromEntries(unchangedTrees), ...change.markdown },
  };
}
