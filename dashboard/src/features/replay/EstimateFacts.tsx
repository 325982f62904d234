import type { Schemas } from "@/api/client";
import { Fact } from "@/components/Values";
import { formatCount, formatDuration, formatMoney, formatNumber } from "@/lib/format";

interface EstimateFactsProps {
  estimate: Schemas["Estimate"];
  concurrency: number;
}

export function EstimateFacts({ estimate, concurrency }: EstimateFactsProps) {
  const { cases, matching, cost_cents: cents, unpriced_cases: unpricedCount } = estimate;
  const durationMs = (estimate.run_seconds * 1000) / Math.max(1, Math.min(concurrency, cases));
  return (
    <>
      <dl className="facts">
        <Fact name="Turns">{`${formatNumber(cases)} of ${formatNumber(matching)}`}</Fact>
        <Fact name="Estimated cost">
          {cents == null
            ? "Unknown"
            : `${unpricedCount ? "At least" : "About"} ${formatMoney(cents)}`}
        </Fact>
        <Fact name="Estimated time">
          {durationMs < 10_000 ? "Seconds" : formatDuration(durationMs)}
        </Fact>
      </dl>
      <p className="hint">
        Estimated from the cost and latency of the original turns.
        {unpricedCount > 0 && ` No price is known for ${formatNumber(unpricedCount)} of them.`}
        {estimate.without_message > 0 &&
          ` Left out: ${formatCount(estimate.without_message, "turn")} with no recorded message.`}
      </p>
    </>
  );
}
