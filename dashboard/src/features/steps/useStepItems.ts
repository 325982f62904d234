// The rows of a run's list: its steps after filtering, searching and collapsing repeats.

import { useQuery } from "@tanstack/react-query";
import { useCallback, useMemo, useState } from "react";
import { request } from "@/api/client";
import { sleep } from "@/lib/sleep";
import { containsText } from "@/lib/text";
import {
  getTurnPathIds,
  isUnfinished,
  type Outline,
  type OutlineStep,
  TURN_URL,
} from "./outlineQuery";
import type { Selection } from "./selection";
import { groupRepeats, hasFailed, isStepNode, type ListItem, sortDepthFirst } from "./stepOrder";

const SEARCH_DEBOUNCE_MS = 200;
const LIVE_SEARCH_INTERVAL_MS = 2000;

export const STEP_FILTERS = {
  All: () => true,
  Tools: (step: OutlineStep) => step.kind === "tool",
  Errors: hasFailed,
};

export type StepFilter = keyof typeof STEP_FILTERS;
export type StepItems = ReturnType<typeof useStepItems>;

/** Searches the payloads, which are on the server. Returns an excerpt for each matching step id. */
function usePayloadSearch(turn: Outline, searchText: string) {
  const parameters = { path: getTurnPathIds(turn), query: { q: searchText } };
  return useQuery({
    queryKey: [`${TURN_URL}/steps`, parameters, turn.status],
    queryFn: async ({ signal }) => {
      await sleep(SEARCH_DEBOUNCE_MS, signal);
      const { matches } = await request("get", `${TURN_URL}/steps`, { ...parameters, signal });
      return new Map(matches.map((match) => [match.step_id, match.excerpt]));
    },
    enabled: searchText !== "",
    refetchInterval: isUnfinished(turn) && LIVE_SEARCH_INTERVAL_MS,
    gcTime: 0,
  });
}

export function useStepItems(turn: Outline, selection: Selection) {
  const [filter, setFilter] = useState<StepFilter>("All");
  const [searchInput, setSearchInput] = useState("");
  const [expandedIds, setExpandedIds] = useState<ReadonlySet<string>>(new Set());
  const searchText = searchInput.trim().replace(/\s+/g, " ");
  const search = usePayloadSearch(turn, searchText);
  const excerpts = search.data;

  const nodes = useMemo(() => sortDepthFirst(turn.steps), [turn.steps]);
  const groupedItems = useMemo(() => groupRepeats(nodes), [nodes]);
  const toolNames = useMemo(
    () => new Map(turn.tool_calls.map((call) => [call.step_id, call.tool])),
    [turn.tool_calls],
  );
  // A tool's name says more than that of its span, such as `ai.toolCall`.
  const getTitle = useCallback(
    ({ id, kind, name, model }: OutlineStep) =>
      (kind === "tool" && toolNames.get(id)) ||
      (model && !name.includes(model) ? `${name} ${model}` : name),
    [toolNames],
  );

  const matches = useMemo(() => {
    if (!searchText && filter === "All") return null;
    const matchesSearch = (step: OutlineStep) =>
      !searchText ||
      excerpts?.has(step.id) ||
      containsText(`${step.name} ${getTitle(step)} ${step.gist}`, searchText);
    return nodes.filter(({ step }) => STEP_FILTERS[filter](step) && matchesSearch(step));
  }, [nodes, filter, searchText, excerpts, getTitle]);

  const items = useMemo<ListItem[]>(
    () =>
      matches ??
      groupedItems.flatMap((item) =>
        !isStepNode(item) && expandedIds.has(item.id) ? [item, ...item.nodes] : item,
      ),
    [matches, groupedItems, expandedIds],
  );

  const toggleGroup = (id: string) =>
    setExpandedIds(expandedIds.symmetricDifference(new Set([id])));

  // A newly selected step must have a row, so whatever hides it is undone.
  const [revealedSelection, setRevealedSelection] = useState<Selection | null>(null);
  if (selection !== revealedSelection) {
    setRevealedSelection(selection);
    const isSelected = (item: ListItem) => isStepNode(item) && item.step.id === selection.stepId;
    const group = groupedItems.find((item) => !isStepNode(item) && item.nodes.some(isSelected));
    if (group && !isStepNode(group)) setExpandedIds(expandedIds.union(new Set([group.id])));
    if (selection.stepId && matches && !matches.some(isSelected)) {
      setFilter("All");
      setSearchInput("");
    }
  }

  return {
    nodes,
    items,
    matchCount: matches?.length,
    getTitle,
    excerpts,
    searchError: search.error,
    searchText,
    searchInput,
    setSearchInput,
    filter,
    setFilter,
    expandedIds,
    toggleGroup,
  };
}
