// A run: its steps, the controls that find one, and the selected one in a pane beside them.

import { type KeyboardEvent, useEffect, useEffectEvent, useMemo, useRef } from "react";
import { formatError } from "@/api/errors";
import { Notice } from "@/components/Feedback";
import { showToast } from "@/components/Toasts";
import { formatCount, formatNumber } from "@/lib/format";
import type { Outline } from "./outlineQuery";
import { StepList } from "./StepList";
import { StepPane } from "./StepPane";
import type { Selection, SelectionControls } from "./selection";
import { hasFailed, isStepNode, type StepNode } from "./stepOrder";
import { useRunShortcuts } from "./useRunShortcuts";
import { STEP_FILTERS, type StepFilter, useStepItems } from "./useStepItems";

const MAX_SEARCH_LENGTH = 500;

/** Returns `nodes` in `direction`, from the one after `stepId` and wrapping around. */
function rotateNodes(nodes: StepNode[], stepId: string | null, direction: 1 | -1): StepNode[] {
  const ordered = direction > 0 ? nodes : nodes.toReversed();
  const start = ordered.findIndex(({ step }) => step.id === stepId) + 1;
  return [...ordered.slice(start), ...ordered.slice(0, start)];
}

export function RunView({ turn, controls }: { turn: Outline; controls: SelectionControls }) {
  const { selection, select } = controls;
  const { stepId } = selection;
  const ref = useRef<HTMLElement>(null);
  const searchRef = useRef<HTMLInputElement>(null);
  const list = useStepItems(turn, selection);
  const selectedStep = turn.steps.find((step) => step.id === stepId);
  const errorCount = useMemo(() => turn.steps.filter(hasFailed).length, [turn.steps]);
  const isPaneOpen = Boolean(selectedStep);

  function selectStep(id: string, options?: Partial<Selection>) {
    select({ stepId: id, highlight: list.searchText || undefined, scroll: "list", ...options });
  }

  /** Moves `offset` rows, skipping collapsed steps. */
  function moveSelection(offset: number) {
    const nodes = list.items.filter(isStepNode);
    const index = nodes.findIndex(({ step }) => step.id === stepId);
    const target = index < 0 && Number.isFinite(offset) ? 0 : index + offset;
    const node = nodes[Math.max(0, Math.min(target, nodes.length - 1))];
    if (node) selectStep(node.step.id);
  }

  function selectNextError(direction: 1 | -1) {
    const node = rotateNodes(list.nodes, stepId, direction).find(({ step }) => hasFailed(step));
    if (node) selectStep(node.step.id, { scroll: "list-center" });
  }

  function closePane() {
    const row = ref.current?.querySelector<HTMLElement>(".step-row[aria-expanded=true]");
    row?.focus({ preventScroll: true });
    select({ stepId: null });
  }

  function handleSearchKey(event: KeyboardEvent) {
    if (!["Enter", "ArrowDown"].includes(event.key) || event.nativeEvent.isComposing) return;
    event.preventDefault();
    const [node] = rotateNodes(list.items.filter(isStepNode), stepId, event.shiftKey ? -1 : 1);
    // Enter leaves the focus in the search box, so that the next Enter finds the next match.
    if (node) selectStep(node.step.id, { keepsFocus: event.key === "Enter" });
  }

  const selectNext = () => moveSelection(1);
  const selectPrevious = () => moveSelection(-1);
  useRunShortcuts(ref, {
    inTurn: {
      e: () => selectNextError(1),
      E: () => selectNextError(-1),
      s: () => (stepId ? selectStep(stepId) : selectNext()),
      "/": () => searchRef.current?.focus(),
    },
    inRun: { j: selectNext, k: selectPrevious, Escape: isPaneOpen ? closePane : undefined },
    inList: {
      ArrowDown: selectNext,
      ArrowUp: selectPrevious,
      Home: () => moveSelection(Number.NEGATIVE_INFINITY),
      End: () => moveSelection(Number.POSITIVE_INFINITY),
    },
  });

  const wasPaneOpen = useRef(false);
  const scrollPage = useEffectEvent(({ stepId: id, scroll }: Selection) => {
    if (id && !isPaneOpen) showToast("This turn has no such step.", "bad");
    else if (id && scroll === "page") ref.current?.scrollIntoView();
    else if (id && scroll && !wasPaneOpen.current) {
      ref.current?.scrollIntoView({ block: "nearest" });
    }
    wasPaneOpen.current = isPaneOpen;
  });
  useEffect(() => scrollPage(selection), [selection]);

  const filters = (Object.keys(STEP_FILTERS) as StepFilter[]).filter(
    (name) => name === list.filter || turn.steps.some(STEP_FILTERS[name]),
  );
  return (
    <section className="run" aria-label="Steps" ref={ref}>
      <header>
        <h3>
          Steps{" "}
          <span className="tally" role="status">
            {list.matchCount !== undefined && `${formatNumber(list.matchCount)} of `}
            {formatNumber(list.nodes.length)}
          </span>
        </h3>
        {/* biome-ignore lint/a11y/useSemanticElements: these buttons are not form fields */}
        <div className="segments" role="group" aria-label="Filter steps">
          {filters.map((name) => (
            <button
              key={name}
              type="button"
              aria-pressed={name === list.filter}
              onClick={() => list.setFilter(name)}
            >
              {name === "Errors" ? formatCount(errorCount, "error") : name}
            </button>
          ))}
        </div>
        {errorCount > 0 && (
          <button type="button" title="Next error (e)" onClick={() => selectNextError(1)}>
            Next error
          </button>
        )}
        <input
          ref={searchRef}
          type="search"
          placeholder="Search this run"
          aria-label="Search this run"
          title="Enter selects the next match, and Shift+Enter the previous one"
          maxLength={MAX_SEARCH_LENGTH}
          value={list.searchInput}
          onChange={(event) => list.setSearchInput(event.target.value)}
          onKeyDown={handleSearchKey}
        />
      </header>
      {list.searchError && (
        <Notice tone="bad">
          Inputs and outputs could not be searched: {formatError(list.searchError)}
        </Notice>
      )}
      <div className="run-body">
        <StepList list={list} selection={selection} onSelect={selectStep} />
        {selectedStep && (
          <StepPane
            turn={turn}
            step={selectedStep}
            title={list.getTitle(selectedStep)}
            selection={selection}
            onMove={moveSelection}
            onClose={closePane}
          />
        )}
      </div>
    </section>
  );
}
