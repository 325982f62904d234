// The text of an evaluator's form, and its conversion to a definition.

import type { Schemas } from "@/api/client";
import { toFilters } from "@/features/search/filters";
import { formatFilter } from "@/lib/filterText";
import { formatCheck, parseCheck } from "./checks";
import type { Evaluator, EvaluatorType } from "./evaluators";

export type Definition = Partial<Schemas["DefinitionRequest"]>;
export type Draft = ReturnType<typeof createDraft>;

export interface DraftFieldsProps {
  agentId: string;
  draft: Draft;
  onChange: (changes: Partial<Draft>) => void;
}

const DEFAULT_SAMPLE_RATE = 0.02;
const DEFAULT_DAILY_LIMIT = 1000;

/** Removes the rounding error of a change of unit: 0.07 * 100 is 7.000000000000001. */
const roundFloat = (value: number) => Number(value.toPrecision(12));

export const toPercentText = (share: number) => String(roundFloat(100 * share));

export function createDraft(type: EvaluatorType, saved?: Evaluator) {
  const checks = Object.entries(saved?.checks ?? { contains: [] });
  const budgetCents = saved?.daily_budget_cents;
  return {
    type,
    saved,
    name: saved?.name ?? "",
    scope: saved?.scope ?? (type === "learned" ? "conversation" : "turn"),
    filter: formatFilter(saved?.filter),
    checks: Object.fromEntries(checks.map(([name, value]) => [name, formatCheck(name, value)])),
    instructions: saved?.instructions ?? "",
    samplePercent: toPercentText(saved?.sample_rate ?? DEFAULT_SAMPLE_RATE),
    dailyLimit: String(saved?.daily_limit ?? DEFAULT_DAILY_LIMIT),
    dailyBudgetDollars: budgetCents == null ? "" : String(roundFloat(budgetCents / 100)),
    labelScore: saved?.label_score ?? "verdict",
  };
}

export const parseFilter = (text: string) => toFilters(new URLSearchParams(text.trim()));

function buildChecks({ checks, saved }: Draft) {
  const entries = Object.entries(checks).map(([name, text]) => {
    // An unedited check keeps its value, because a phrase that the API saved may span lines.
    const savedValue = saved?.checks?.[name];
    const isUnchanged = savedValue !== undefined && formatCheck(name, savedValue) === text;
    return [name, isUnchanged ? savedValue : parseCheck(name, text)];
  });
  return Object.fromEntries(entries);
}

export function buildDefinition(draft: Draft): Definition {
  const { type, scope, saved, dailyBudgetDollars } = draft;
  const isFilterUnchanged = saved && createDraft(type, saved).filter === draft.filter;
  const shared = {
    type,
    scope,
    filter: isFilterUnchanged ? saved.filter : parseFilter(draft.filter),
  };
  if (type === "rule") return { ...shared, checks: buildChecks(draft) };
  if (type === "learned") return { ...shared, label_score: draft.labelScore.trim() };
  return {
    ...shared,
    instructions: draft.instructions,
    sample_rate: roundFloat(Number(draft.samplePercent) / 100),
    daily_limit: Number(draft.dailyLimit),
    daily_budget_cents: dailyBudgetDollars ? roundFloat(100 * Number(dailyBudgetDollars)) : null,
  };
}
