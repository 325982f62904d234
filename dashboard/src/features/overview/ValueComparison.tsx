// Two values of a dimension side by side, such as two releases.

import { keepPreviousData, useQuery } from "@tanstack/react-query";
import { usePageQuery } from "@/app/location";
import { QueryView } from "@/components/Feedback";
import { formatFilterValue, setFilterValue } from "@/features/search/filters";
import { LabelRows, MetricRow } from "./ComparisonRows";
import { type Group, type Metric, MIN_SAMPLE_TURNS } from "./metrics";
import { widenToEnvironment } from "./overviewData";
import { formatPeriod } from "./periods";
import { fetchTotal, getFirstSeen, getLastSeen, type Scope } from "./stats";
import { compareVersions, intersectPeriods } from "./versions";

const VERSION_DIMENSIONS = ["release", "prompt_version"];

interface Comparison {
  scope: Required<Scope>;
  dimension: string;
  /** Two groups by `dimension`. The first is the default baseline. */
  groups: Group[];
  note?: string;
}

const getActivePeriod = (group: Group) => ({
  since: getFirstSeen(group),
  until: getLastSeen(group) + 1,
});

/** Puts the older version first, and narrows the period to when both ran if the sample allows. */
async function alignVersions(comparison: Comparison, signal: AbortSignal): Promise<Comparison> {
  const { scope, dimension } = comparison;
  const fetchVersion = async (versionScope: Scope, { key }: Group) => {
    const filters = setFilterValue(versionScope.filters, dimension, key[dimension]);
    return { ...(await fetchTotal({ ...versionScope, filters }, signal)), key };
  };
  const versions = await Promise.all(
    comparison.groups.map(async (group) => ({
      group,
      name: group.key[dimension],
      firstSeen: getFirstSeen(await fetchVersion(widenToEnvironment(scope), group)),
    })),
  );
  const groups = versions.sort(compareVersions).map(({ group }) => group);
  const periods = groups.map(getActivePeriod);
  const { overlap, isSamePeriod } = intersectPeriods(periods[0], periods[1]);
  if (isSamePeriod) return { scope, dimension, groups, note: "Both ran over the same period." };
  if (overlap) {
    const common = { ...scope, period: overlap };
    const samples = await Promise.all(groups.map((group) => fetchVersion(common, group)));
    if (samples.every(({ turns }) => turns >= MIN_SAMPLE_TURNS)) {
      const note = `Compared over the time when both ran: ${formatPeriod(overlap)}.`;
      return { scope: common, dimension, groups: samples, note };
    }
  }
  const ranges = groups.map(
    ({ key }, index) =>
      `${formatFilterValue(dimension, key[dimension])} ran ${formatPeriod(periods[index])}`,
  );
  const note = `The periods differ, so a change can have another cause: ${ranges.join("; ")}.`;
  return { scope, dimension, groups, note };
}

function ComparisonTable({ comparison, metrics }: { comparison: Comparison; metrics: Metric[] }) {
  const { scope, dimension, groups, note } = comparison;
  const [pageQuery, updateQuery] = usePageQuery();
  const isSwapped = pageQuery.get("baseline") === "swapped";
  const pair = isSwapped ? groups.toReversed() : groups;
  const names = pair.map(({ key }) => formatFilterValue(dimension, key[dimension]));
  function renderRow(metric: Metric) {
    const props = { scope, dimension, pair };
    return metric.score?.kind === "categorical" && metric.name !== dimension ? (
      <LabelRows key={metric.name} score={metric.score} {...props} />
    ) : (
      <MetricRow key={metric.name} metric={metric} {...props} />
    );
  }
  return (
    <section className="panel table side-by-side" aria-label={`${names[1]} against ${names[0]}`}>
      <header>
        <p className="hint">{note}</p>
        <button
          type="button"
          onClick={() => updateQuery({ baseline: isSwapped ? null : "swapped" })}
        >
          Swap baseline
        </button>
      </header>
      <table>
        <thead>
          <tr>
            <th scope="col">Metric</th>
            {names.map((name, index) => (
              <th key={index} className="side" scope="col" title={name}>
                {name}
                {index === 0 && <span className="muted"> (baseline)</span>}
              </th>
            ))}
            <th className="figure" scope="col">
              Change
            </th>
          </tr>
        </thead>
        <tbody>{metrics.map(renderRow)}</tbody>
      </table>
    </section>
  );
}

export function ValueComparison({ metrics, ...comparison }: Comparison & { metrics: Metric[] }) {
  const isVersion = VERSION_DIMENSIONS.includes(comparison.dimension);
  const query = useQuery({
    queryKey: ["versionComparison", comparison],
    queryFn: ({ signal }) => alignVersions(comparison, signal),
    enabled: isVersion,
    placeholderData: keepPreviousData,
    staleTime: Number.POSITIVE_INFINITY, // the key changes when the breakdown does
  });
  if (!isVersion) return <ComparisonTable comparison={comparison} metrics={metrics} />;
  return (
    <QueryView query={query}>
      {(aligned) => <ComparisonTable comparison={aligned} metrics={metrics} />}
    </QueryView>
  );
}
