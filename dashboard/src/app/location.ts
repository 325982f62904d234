import { useCallback, useMemo } from "react";
import { useLocation, useNavigate } from "react-router";
import type { Query } from "@/api/client";
import { buildPath } from "./links";

/**
 * Returns the ids in `pathname`: `resourceId` is that of the conversation, problem or replay.
 * Not `useParams`, which decodes an id that contains the text "%2F" twice.
 */
export function parsePathIds(pathname: string) {
  const [, , agentId = "", section, ...rest] = pathname.split("/");
  const resourceId = rest[section === "overview" ? 1 : 0] ?? "";
  return { agentId: decodeURIComponent(agentId), resourceId: decodeURIComponent(resourceId) };
}

export function usePathIds() {
  return parsePathIds(useLocation().pathname);
}

/**
 * Returns the query string, and a function that merges `changes` into it. A null or empty value
 * removes its parameter. The history entry is replaced unless `push` is set.
 */
export function usePageQuery() {
  const { search } = useLocation();
  const navigate = useNavigate();
  const query = useMemo(() => new URLSearchParams(search), [search]);
  const updateQuery = useCallback(
    (changes: Query, { push = false } = {}) => {
      // From `location`, so that two updates before a render both apply.
      const current = new URLSearchParams(location.search);
      const values = Object.fromEntries(
        [...current.keys()].map((name) => [name, current.getAll(name)]),
      );
      const nextSearch = buildPath("", { ...values, ...changes });
      // Replacing an entry with itself would only discard its history state.
      if (nextSearch !== location.search) navigate({ search: nextSearch }, { replace: !push });
    },
    [navigate],
  );
  return [query, updateQuery] as const;
}
