import { Fragment } from "react";
import { Link } from "react-router";
import { buildPath } from "@/app/links";
import { type Filters, omitFilters, setFilterValue } from "@/features/search/filters";
import { formatCount, formatNumber } from "@/lib/format";
import type { Group } from "./metrics";

const MAX_LISTED = 5;

/** Says which environments the figures mix, or which they exclude. `groups` is by environment. */
export function EnvironmentNote({ groups, query }: { groups: Group[]; query: Filters }) {
  const isIncluded = ({ key }: Group) =>
    query.missing?.includes("environment")
      ? key.environment == null
      : (query.environment?.includes(key.environment ?? "") ?? true);
  const isMixed = groups.filter(isIncluded).length > 1;
  const listed = groups.filter((group) => isIncluded(group) === isMixed);
  if (!listed.length) return null;
  const buildEnvironmentPath = (name: string | null) =>
    buildPath("", setFilterValue(omitFilters(query, "environments"), "environment", name));
  return (
    <p className={isMixed ? "notice warn" : "hint"}>
      {isMixed ? "These figures mix environments: " : "Not counted here: "}
      {listed.slice(0, MAX_LISTED).map(({ key, turns }, index) => (
        <Fragment key={index}>
          {index > 0 && ", "}
          <Link to={{ search: buildEnvironmentPath(key.environment) }}>
            {key.environment ?? "no environment"}
          </Link>
          {` (${formatCount(turns, "turn")})`}
        </Fragment>
      ))}
      {listed.length > MAX_LISTED && ` and ${formatNumber(listed.length - MAX_LISTED)} more`}.
    </p>
  );
}
