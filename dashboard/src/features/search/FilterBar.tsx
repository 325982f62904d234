// Time presets and filter chips. Every change is a navigation, so Back undoes it.

import type { ReactNode } from "react";
import { Link, useNavigate } from "react-router";
import { useDropdown } from "@/components/Buttons";
import { Field, Form, getText, SubmitButton } from "@/components/Form";
import { Icon } from "@/components/Icon";
import {
  formatPeriod,
  getPreset,
  MINUTE_MS,
  PRESETS,
  parsePeriod,
  parseTimestamp,
} from "@/features/overview/periods";
import { FilterMenu, type FilterProps } from "./FilterMenu";
import {
  formatFilterValue,
  getFilterLabel,
  omitFilters,
  removeFilterValue,
  selectFilters,
} from "./filters";
import { useFilterNames } from "./useFilterNames";

/** Returns `time` as the value of a `datetime-local` input. */
function toLocalInputValue(time: number): string {
  if (Number.isNaN(time)) return "";
  return new Date(time - new Date(time).getTimezoneOffset() * MINUTE_MS).toISOString().slice(0, 16);
}

function PeriodPicker({ query, defaultPreset, buildPagePath }: FilterProps) {
  const navigate = useNavigate();
  const { ref, close } = useDropdown();
  const preset = getPreset(query, defaultPreset);
  const otherParameters = omitFilters(query, "period", "since", "until");
  const [since, until] = ["since", "until"].map((name) => parseTimestamp(query[name]?.[0] ?? ""));
  function applyRange(values: FormData) {
    const bounds = ["since", "until"]
      .filter((name) => getText(values, name))
      .map((name) => [name, [new Date(getText(values, name)).toISOString()]]);
    const next = { ...otherParameters, ...Object.fromEntries(bounds) };
    parsePeriod(next, defaultPreset); // throws if `until` is not after `since`
    close();
    navigate(buildPagePath(next));
  }
  const renderBound = (label: string, time: number) => (
    <Field
      label={label}
      name={label.toLowerCase()}
      type="datetime-local"
      max="9999-12-31T23:59"
      defaultValue={toLocalInputValue(time)}
    />
  );
  const range = {
    since: since || Number.NEGATIVE_INFINITY,
    until: until || Number.POSITIVE_INFINITY,
  };
  return (
    <nav className="periods" aria-label="Period">
      {[...PRESETS.keys()].map((name) => (
        <Link
          key={name}
          to={buildPagePath({ ...otherParameters, period: [name] })}
          aria-current={name === preset}
        >
          {name === "all" ? "All" : name}
        </Link>
      ))}
      <details className="menu" ref={ref}>
        <summary aria-current={!preset}>{since || until ? formatPeriod(range) : "Custom"}</summary>
        <Form key={`${since}/${until}`} className="menu-items popover" onSubmit={applyRange}>
          {renderBound("Since", since)}
          {renderBound("Until", until)}
          <SubmitButton>Apply</SubmitButton>
        </Form>
      </details>
    </nav>
  );
}

interface FilterBarProps extends FilterProps {
  /** Filters that get no chip, because the page has a control for them. */
  hiddenFilters?: string[];
  /** Actions at the end of the bar. */
  children?: ReactNode;
}

export function FilterBar({ hiddenFilters = [], children, ...props }: FilterBarProps) {
  const { agentId, query, buildPagePath } = props;
  const filters = omitFilters(selectFilters(query), ...hiddenFilters);
  const names = useFilterNames(agentId, filters);
  const chips = Object.entries(filters).flatMap(([name, values]) =>
    [...new Set(values)].map((value) => {
      const [label, text] = [getFilterLabel(name), formatFilterValue(name, value, names)];
      return (
        <li key={`${name}=${value}`} className="chip">
          <span title={text}>
            <span className="muted">{label}</span> {text}
          </span>
          <Link
            className="remove"
            to={buildPagePath(removeFilterValue(query, name, value))}
            aria-label={`Remove the filter ${label} ${text}`}
          >
            <Icon name="close" />
          </Link>
        </li>
      );
    }),
  );
  return (
    <div className="filter-bar">
      <PeriodPicker {...props} />
      <FilterMenu {...props} />
      {chips.length > 0 && (
        <ul className="chips" aria-label="Filters">
          {chips}
        </ul>
      )}
      {chips.length > 1 && (
        <Link
          className="button quiet"
          to={buildPagePath(omitFilters(query, ...Object.keys(filters)))}
        >
          Clear
        </Link>
      )}
      {children && <div className="actions last">{children}</div>}
    </div>
  );
}
