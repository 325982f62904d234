import { Labelled, Payload } from "@/components/Payload";
import { Fact, Time } from "@/components/Values";
import { describeFilters, toFilters } from "@/features/search/filters";
import { formatMoney, formatNumber } from "@/lib/format";
import { toPercentText } from "./draft";
import { formatType } from "./EvaluatorFacts";
import type { Evaluator } from "./evaluators";

export function DefinitionFacts({ evaluator }: { evaluator: Evaluator }) {
  const { label_score, sample_rate, daily_limit, daily_budget_cents, instructions, checks } =
    evaluator;
  return (
    <div className="stack">
      <dl className="facts">
        <Fact name="Type">{formatType(evaluator)}</Fact>
        <Fact name="Filter">{describeFilters(toFilters(evaluator.filter)) || "All turns"}</Fact>
        {label_score && <Fact name="Learns from">{label_score}</Fact>}
        {sample_rate != null && <Fact name="Sample rate">{`${toPercentText(sample_rate)}%`}</Fact>}
        {daily_limit != null && <Fact name="Max calls per day">{formatNumber(daily_limit)}</Fact>}
        {daily_budget_cents != null && (
          <Fact name="Daily budget">{formatMoney(daily_budget_cents)}</Fact>
        )}
        <Fact name="Updated">
          <Time value={evaluator.updated_at} />
        </Fact>
      </dl>
      {instructions && (
        <Labelled title="Question">
          <Payload value={instructions} isProse />
        </Labelled>
      )}
      {checks && <Payload value={checks} />}
    </div>
  );
}
