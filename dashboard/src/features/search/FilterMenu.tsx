import { useQuery } from "@tanstack/react-query";
import { useState } from "react";
import { Link, useNavigate } from "react-router";
import { formatError } from "@/api/errors";
import { useDropdown } from "@/components/Buttons";
import { Loading } from "@/components/Feedback";
import { Field, Form, Options, SubmitButton } from "@/components/Form";
import { Icon } from "@/components/Icon";
import { parsePeriod } from "@/features/overview/periods";
import { fetchStats, useMetadataDimensions } from "@/features/overview/stats";
import { formatNumber, formatScoreValue } from "@/lib/format";
import {
  addFilterValue,
  clearDimension,
  DIMENSIONS,
  type Filters,
  formatFilterValue,
  getFilterLabel,
  INPUT_FILTERS,
  isInputFilter,
  isScoreBound,
  parseScoreName,
  SCORE_PREFIX,
  selectFilters,
} from "./filters";
import { isRating, type ScoreName, useScoreNames } from "./scoreNames";

export interface FilterProps {
  agentId: string;
  /** The page's whole query string. */
  query: Filters;
  defaultPreset: string;
  buildPagePath: (query: Filters) => string;
}

const MAX_LOADED_VALUES = 200;
const MAX_VISIBLE_VALUES = 8;
const PLACEHOLDERS: Record<string, string> = {
  chunk: "Index or ID",
  id: "Of a turn, conversation or user",
  min_cost_cents: "Cents",
  min_latency_ms: "Milliseconds",
};

function listScoreFilters({ name, kind, labels }: ScoreName): string[] {
  if (isRating(name) && kind === "boolean") return [];
  const dimension = SCORE_PREFIX + name;
  const bounds = kind === "numeric" ? [`min_${dimension}`, `max_${dimension}`] : [];
  return kind === "boolean" || labels.length ? [...bounds, dimension] : bounds;
}

function formatRange({ min, max }: ScoreName): string | undefined {
  if (min == null || max == null) return undefined;
  return `From ${formatScoreValue(min)} to ${formatScoreValue(max)}`;
}

function FilterForm({ onClose, ...props }: FilterProps & { onClose: () => void }) {
  const { agentId, query, defaultPreset, buildPagePath } = props;
  const navigate = useNavigate();
  const [name, setName] = useState("release");
  const [input, setInput] = useState("");
  const metadataDimensions = useMetadataDimensions(agentId);
  const scores = useScoreNames(agentId);
  const scoreFilters = ["score", ...scores.flatMap(listScoreFilters)];
  const boundedScore = scores.find(
    (score) => isScoreBound(name) && score.name === parseScoreName(name),
  );
  const { data, error, isLoading } = useQuery({
    queryKey: ["filterValues", agentId, query, name],
    queryFn: ({ signal }) => {
      const filters = clearDimension(selectFilters(query), name);
      const scope = { agentId, filters, period: parsePeriod(query, defaultPreset) };
      return fetchStats(scope, signal, { group_by: name, limit: MAX_LOADED_VALUES });
    },
    enabled: !isInputFilter(name),
  });
  const text = input.trim();
  const suggestions = (data?.groups ?? []).map(({ key, turns }) => ({
    value: key[name],
    label: formatFilterValue(name, key[name]),
    turns,
  }));
  const matches = suggestions.filter(({ label }) =>
    label.toLowerCase().includes(text.toLowerCase()),
  );
  const buildFilterPath = (value: string | null) =>
    buildPagePath(addFilterValue(query, name, value));
  function addFilter() {
    // A label, such as "Thumbs down", stands for its value.
    const match =
      suggestions.find(({ value }) => value === text) ??
      suggestions.find(({ label }) => label.toLowerCase() === text.toLowerCase());
    onClose();
    navigate(buildFilterPath(match ? match.value : text));
  }
  return (
    <Form className="menu-items popover" onSubmit={addFilter}>
      <Field
        as="select"
        label="Filter by"
        autoFocus
        value={name}
        onChange={(event) => setName(event.target.value)}
      >
        <Options options={[...DIMENSIONS, ...INPUT_FILTERS]} />
        {scores.length > 0 && (
          <optgroup label="Scores">
            <Options options={scoreFilters.map((key) => [key, getFilterLabel(key)])} />
          </optgroup>
        )}
        {metadataDimensions.length > 0 && (
          <optgroup label="Metadata">
            <Options options={metadataDimensions.map((key) => [key, getFilterLabel(key)])} />
          </optgroup>
        )}
      </Field>
      <Field
        label="Value"
        required
        maxLength={1000}
        placeholder={boundedScore ? formatRange(boundedScore) : PLACEHOLDERS[name]}
        {...(/^(min|max)_/.test(name) && { type: "number", step: "any" })}
        min={isScoreBound(name) ? undefined : 0}
        value={input}
        onChange={(event) => setInput(event.target.value)}
      />
      <div className="values">
        {isLoading && <Loading />}
        {error && <p>{formatError(error)}</p>}
        {matches.slice(0, MAX_VISIBLE_VALUES).map(({ value, label, turns }) => (
          <Link key={JSON.stringify(value)} to={buildFilterPath(value)} onClick={onClose}>
            <span>{label}</span>
            <small>{formatNumber(turns)}</small>
          </Link>
        ))}
        {matches.length > MAX_VISIBLE_VALUES && <p>Type to find others.</p>}
      </div>
      <SubmitButton>Add filter</SubmitButton>
    </Form>
  );
}

/** Suggests the most frequent values of a dimension among the turns that match so far. */
export function FilterMenu(props: FilterProps) {
  const { ref, close } = useDropdown();
  const [isOpen, setIsOpen] = useState(false);
  return (
    <details className="menu" ref={ref} onToggle={(event) => setIsOpen(event.currentTarget.open)}>
      <summary className="button">
        Filter
        <Icon name="down" />
      </summary>
      {isOpen && <FilterForm {...props} onClose={close} />}
    </details>
  );
}
