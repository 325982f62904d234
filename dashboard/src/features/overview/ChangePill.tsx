import { describeChange, formatMetric, type Group, type Metric } from "./metrics";

interface ChangePillProps {
  metric: Metric;
  before: Group;
  after: Group;
  /** Shows both values, for where the value beside the pill is not that of `after`. */
  showsValues?: boolean;
}

export function ChangePill({ metric, before, after, showsValues }: ChangePillProps) {
  const change = describeChange(metric, before, after);
  const values = `${formatMetric(metric, before)} → ${formatMetric(metric, after)}`;
  return (
    change && (
      <span className={`pill change ${change.tone}`} title={values}>
        {showsValues ? values : change.text}
      </span>
    )
  );
}
