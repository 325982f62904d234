import { Navigate } from "react-router";
import type { Schemas } from "@/api/client";
import { POLL_INTERVAL_MS, useApi } from "@/api/queries";
import { buildDebugPath } from "@/app/links";
import { usePageQuery, usePathIds } from "@/app/location";
import { Loading, QueryView } from "@/components/Feedback";
import { Page } from "@/components/Page";
import { ConversationHeader } from "@/features/conversations/ConversationHeader";
import {
  CONVERSATION_URL,
  type Conversation,
  ConversationView,
} from "@/features/conversations/ConversationView";
import { ForkButton } from "@/features/forks/ForkButton";
import { ForkComposer } from "@/features/forks/ForkComposer";
import { formatCount, formatNumber } from "@/lib/format";
import { FindingList } from "./FindingList";
import { LiveStatus } from "./LiveStatus";
import { Totals } from "./Totals";
import { ExportMenu, PushButton } from "./TraceActions";
import { TurnList } from "./TurnList";
import { useTurnList } from "./useTurnList";
import { useTurnShortcuts } from "./useTurnShortcuts";

// From this length, the findings are slow enough that the list does not wait for them.
const LONG_CONVERSATION_TURN_COUNT = 1000;
const NO_FINDINGS: Schemas["Finding"][] = [];

/** Starts all of the page's requests in parallel. `LiveStatus` refetches them. */
function useDebugData(conversationId: string) {
  const parameters = { path: { conversationId } };
  const options = { gcTime: 0, refetchOnWindowFocus: false };
  const conversationQuery = useApi(CONVERSATION_URL, parameters, options);
  const turnList = useTurnList(conversationId);
  const findingsQuery = useApi(`${CONVERSATION_URL}/findings`, parameters, {
    ...options,
    refetchInterval: ({ state }) => Boolean(state.data?.pending) && POLL_INTERVAL_MS,
  });
  const overviewQuery = useApi(`${CONVERSATION_URL}/overview`, parameters, options);
  const queries = [conversationQuery, turnList.query, findingsQuery, overviewQuery];
  const refetchAll = () =>
    Promise.all(queries.map((query) => query.refetch({ throwOnError: true })));
  return { conversationQuery, turnList, findingsQuery, overviewQuery, refetchAll };
}

type DebugViewProps = ReturnType<typeof useDebugData> & { conversation: Conversation };

function DebugView(props: DebugViewProps) {
  const { conversation, turnList, findingsQuery, overviewQuery, refetchAll } = props;
  const findings = findingsQuery.data?.findings ?? NO_FINDINGS;
  const overview = overviewQuery.data;
  const range = turnList.query.data;
  const { legendButton, legendDialog } = useTurnShortcuts({ turnList, findings });
  const summaryQuery = {
    data: findingsQuery.data && overview,
    error: findingsQuery.error ?? overviewQuery.error,
    refetch: () => refetchAll().catch(() => {}), // `error` reports the failure
  };
  return (
    <>
      <ConversationHeader
        conversation={conversation}
        currentTab="Debug"
        turnIndex={turnList.currentRow?.turn_index}
        badge={
          range && (
            <span className="badge" role="status">
              {`${formatNumber(range.items.length)} of ${formatCount(range.total ?? 0, "turn")}`}
            </span>
          )
        }
        actions={
          <>
            <ForkButton conversation={conversation} aboutTurnId={turnList.currentRow?.id} />
            <ExportMenu conversation={conversation} />
            <PushButton conversation={conversation} />
          </>
        }
        status={
          <>
            <LiveStatus conversation={conversation} onChange={refetchAll} />
            {legendButton}
          </>
        }
      />
      {conversation.forked_from && (
        <ForkComposer
          conversation={conversation}
          onOpenTurn={turnList.openTurn}
          onCloseTurns={turnList.closeAllTurns}
        />
      )}
      {conversation.turn_count > 0 && (
        <Totals
          conversation={conversation}
          overview={overview}
          findings={findings}
          turnList={turnList}
        />
      )}
      <QueryView query={summaryQuery}>
        {(overview) => (
          <FindingList
            agentId={conversation.agent_id}
            findings={findings}
            overview={overview}
            onOpenTurn={turnList.openTurn}
          />
        )}
      </QueryView>
      <QueryView query={turnList.query}>
        {(range) => (
          <TurnList
            turnList={turnList}
            range={range}
            conversation={conversation}
            findings={findings}
          />
        )}
      </QueryView>
      {legendDialog}
    </>
  );
}

export default function DebugPage() {
  const { resourceId: conversationId } = usePathIds();
  const [pageQuery] = usePageQuery();
  const data = useDebugData(conversationId);

  function renderConversation(conversation: Conversation) {
    const { id, agent_id: agentId, turn_count: turnCount } = conversation;
    // A turn is listed under its own id until it names its conversation.
    if (id !== conversationId) {
      const query = { turn: conversationId, step: pageQuery.get("step") };
      const notice = `This turn belongs to the conversation ${id}.`;
      return <Navigate to={buildDebugPath(agentId, id, query)} state={{ notice }} replace />;
    }
    const isSummaryLoading = !data.findingsQuery.isFetched || !data.overviewQuery.isFetched;
    const isLoading =
      (!data.turnList.query.isFetched && !data.turnList.query.data) ||
      (isSummaryLoading && turnCount < LONG_CONVERSATION_TURN_COUNT);
    return isLoading ? <Loading /> : <DebugView conversation={conversation} {...data} />;
  }

  return (
    <Page name="debug" title={conversationId}>
      <ConversationView query={data.conversationQuery}>{renderConversation}</ConversationView>
    </Page>
  );
}
