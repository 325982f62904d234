import { useEffect } from "react";
import { Link, useNavigate } from "react-router";
import type { Schemas } from "@/api/client";
import { formatError } from "@/api/errors";
import { useApi } from "@/api/queries";
import { buildAgentPath, buildDebugPath } from "@/app/links";
import { usePageQuery } from "@/app/location";
import { Form, SubmitButton } from "@/components/Form";
import { Icon } from "@/components/Icon";
import { useQueryInput } from "@/features/search/useQueryInput";
import { formatLabel } from "@/lib/format";

const LABEL = "Conversation, turn or user ID";

function buildMatchPath(match: Schemas["IdMatch"]): string {
  if (match.kind === "user")
    return buildAgentPath(match.agent_id, "/search", { user: match.user_id });
  return buildDebugPath(match.agent_id, match.conversation_id ?? "", { turn: match.turn_id });
}

/** Finds the `id` parameter in every agent. With the `open` parameter, it opens a single match. */
export function IdFinder() {
  const navigate = useNavigate();
  const [pageQuery, updateQuery] = usePageQuery();
  const id = pageQuery.get("id")?.trim() ?? "";
  const [input, setInput] = useQueryInput(id);
  const { data, error, isFetching, refetch } = useApi(
    "/find",
    { query: { id } },
    { enabled: Boolean(id), gcTime: 0 },
  );
  const isReadyToOpen = pageQuery.has("open") && !isFetching;
  useEffect(() => {
    if (!isReadyToOpen) return;
    updateQuery({ open: null }); // so that Back does not redirect again
    if (data?.matches.length === 1) navigate(buildMatchPath(data.matches[0]));
  }, [isReadyToOpen, data, updateQuery, navigate]);
  async function findId() {
    if (id && input.trim() === id) await refetch();
    updateQuery({ id: input.trim(), open: true });
  }
  return (
    <Form className="search-box id-finder" onSubmit={findId}>
      <div className="finder">
        <Icon name="search" />
        <input
          type="search"
          aria-label={LABEL}
          placeholder={LABEL}
          maxLength={1000}
          value={input}
          onChange={(event) => setInput(event.target.value)}
        />
      </div>
      <SubmitButton aria-busy={isFetching || undefined}>Find</SubmitButton>
      <div className="found-ids" role="status">
        {error && <p className="erred">{formatError(error)}</p>}
        {data?.matches.map((match, index) => (
          <Link key={index} className="button" to={buildMatchPath(match)}>
            {`${formatLabel(match.kind)} in ${match.agent_id}`}
          </Link>
        ))}
        {data?.matches.length === 0 && (
          <p className="muted">
            {`Nothing has the ID “${id}”. `}
            {data.pending ? "Some turns are still being indexed." : "Enter the whole ID."}
          </p>
        )}
      </div>
    </Form>
  );
}
