import { useState } from "react";
import { refetchQueries } from "@/api/queries";
import { buildAgentPath } from "@/app/links";
import { usePageQuery, usePathIds } from "@/app/location";
import { LoadError } from "@/components/Feedback";
import { Form, Options, SubmitButton } from "@/components/Form";
import { Icon } from "@/components/Icon";
import { AgentHeader, Page } from "@/components/Page";
import { parsePeriod } from "@/features/overview/periods";
import { FilterBar } from "./FilterBar";
import { type Filters, omitFilters, selectFilters, toFilters } from "./filters";
import { SearchResults } from "./SearchResults";
import { useQueryInput } from "./useQueryInput";

const DEFAULT_PRESET = "all";
const FIELD_OPTIONS = [
  ["", "All fields"],
  ["message", "In messages"],
  ["answer", "In answers"],
  ["tools", "In tool calls"],
  ["errors", "In errors"],
  ["hits", "In retrieved text"],
] as const;

function SearchBox({ query, hasFieldSelect }: { query: Filters; hasFieldSelect: boolean }) {
  const [, updateQuery] = usePageQuery();
  const [text, setText] = useQueryInput(query.text?.[0] ?? "");
  const [field, setField] = useQueryInput(query.in?.[0] ?? "");
  function search(nextField: string) {
    const changes = { text: text.trim(), ...(hasFieldSelect && { in: nextField }) };
    const isChanged = Object.entries(changes).some(
      ([name, value]) => value !== (query[name]?.[0] ?? ""),
    );
    return isChanged ? updateQuery(changes, { push: true }) : refetchQueries();
  }
  return (
    <Form className="search-box" onSubmit={() => search(field)}>
      <div className="finder">
        <Icon name="search" />
        <input
          type="search"
          name="text"
          aria-label="Search the turns"
          placeholder="A word, a phrase or an ID"
          autoComplete="off"
          maxLength={1000}
          // biome-ignore lint/a11y/noAutofocus: searching is the purpose of this page
          autoFocus={Boolean(query.text) || !Object.keys(query).length}
          value={text}
          onChange={(event) => setText(event.target.value)}
        />
      </div>
      {hasFieldSelect && (
        <select
          aria-label="Fields to search"
          value={field}
          onChange={({ target: { value } }) => {
            setField(value);
            if (text.trim()) search(value);
          }}
        >
          <Options options={FIELD_OPTIONS} />
        </select>
      )}
      <SubmitButton>Search</SubmitButton>
    </Form>
  );
}

function Search({ agentId, query }: { agentId: string; query: Filters }) {
  // A preset's start is fixed at mount, because every page of the list needs the same range.
  const [now] = useState(Date.now);
  try {
    const period = parsePeriod(query, DEFAULT_PRESET, now);
    return <SearchResults scope={{ agentId, filters: selectFilters(query), period }} />;
  } catch (error) {
    return <LoadError error={error} onRetry={refetchQueries} />;
  }
}

export default function SearchPage() {
  const { agentId } = usePathIds();
  const [pageQuery] = usePageQuery();
  const query = toFilters(pageQuery);
  // The select cannot show several fields, so those get chips instead.
  const hasFieldSelect = FIELD_OPTIONS.some(([name]) => name === (query.in?.join() ?? ""));
  return (
    <Page name="search" title={`Search ${agentId}`}>
      <AgentHeader agentId={agentId} currentTab="Search" />
      <SearchBox query={query} hasFieldSelect={hasFieldSelect} />
      <FilterBar
        agentId={agentId}
        query={query}
        defaultPreset={DEFAULT_PRESET}
        buildPagePath={(next) => buildAgentPath(agentId, "/search", next)}
        hiddenFilters={hasFieldSelect ? ["text", "in"] : ["text"]}
      />
      <Search
        key={JSON.stringify(omitFilters(query, "sort", "order"))}
        agentId={agentId}
        query={query}
      />
    </Page>
  );
}
