// The selected step of an open turn, and its representation in the URL and the history.

import { useEffect, useRef, useState } from "react";
import { useLocation, useNavigate, useNavigationType } from "react-router";
import type { Schemas } from "@/api/client";
import { usePageQuery } from "@/app/location";
import { getLongestMatch } from "./textRanges";

/** Each user action creates a new object, so selecting the same step again scrolls to it again. */
export interface Selection {
  stepId: string | null;
  /** The text to unfold and mark: in the step, or without one in the user's message. */
  highlight?: string;
  /** Set if `highlight` is a source that the user followed. */
  sourceKind?: Schemas["Source"]["kind"];
  /** What scrolls to the step: the list, or also the page. */
  scroll?: "list" | "list-center" | "page";
  keepsFocus?: boolean;
}

interface HistoryState extends Pick<Selection, "highlight" | "sourceKind"> {
  /** Names the element from which the user followed a source. */
  returnTarget?: string;
}

export type SelectionControls = ReturnType<typeof useSelection>;

export function buildStepSearch(turnId: string, stepId: string | null): string {
  const query = new URLSearchParams(location.search);
  query.set("turn", turnId);
  if (stepId) query.set("step", stepId);
  else query.delete("step");
  return `?${query}`;
}

/** Several turns can be open and the URL names one, so each keeps its selection in state. */
export function useSelection(turnId: string) {
  const [query, updateQuery] = usePageQuery();
  const navigate = useNavigate();
  const navigationType = useNavigationType();
  const currentLocation = useLocation();
  const [selection, setSelection] = useState<Selection>({ stepId: null });
  const [appliedLocation, setAppliedLocation] = useState<object | null>(null);

  if (currentLocation !== appliedLocation) {
    setAppliedLocation(currentLocation);
    const stepId = query.get("step");
    const isUnchanged = navigationType === "REPLACE" && stepId === selection.stepId;
    if (query.get("turn") === turnId && !isUnchanged) {
      const { highlight, sourceKind, returnTarget }: HistoryState = currentLocation.state ?? {};
      setSelection(returnTarget ? { stepId } : { stepId, highlight, sourceKind, scroll: "page" });
    }
  }

  function select(next: Selection) {
    setSelection(next);
    updateQuery({ turn: turnId, step: next.stepId });
  }

  /** Opens `source` in a new history entry. Back returns to the element named `returnTarget`. */
  function followSource(source: Schemas["Source"], returnTarget: string) {
    const state: HistoryState = { highlight: getLongestMatch(source), sourceKind: source.kind };
    navigate(
      { search: buildStepSearch(turnId, selection.stepId) },
      { replace: true, state: { returnTarget } },
    );
    navigate({ search: buildStepSearch(source.turn_id, source.step_id) }, { state });
  }

  const showStep = (stepId: string) => select({ stepId, scroll: "page" });
  return { selection, select, showStep, followSource };
}

/** Returns a ref for the element to which Back scrolls, after a source was followed from `name`. */
export function useReturnTarget(name: string) {
  const ref = useRef<HTMLDivElement>(null);
  const state: HistoryState | null = useLocation().state;
  const isTarget = useNavigationType() === "POP" && state?.returnTarget === name;
  useEffect(() => {
    if (!isTarget) return;
    // After the browser's own scroll restoration, which is off if a turn above has opened since.
    const frame = requestAnimationFrame(() => {
      ref.current?.querySelector("a")?.focus({ preventScroll: true });
      ref.current?.scrollIntoView({ block: "nearest" });
    });
    return () => cancelAnimationFrame(frame);
  }, [isTarget]);
  return ref;
}
