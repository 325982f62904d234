// The documents that retrieval returned to the model.

import { Fragment } from "react";
import { Link } from "react-router";
import type { Schemas } from "@/api/client";
import { buildAgentPath } from "@/app/links";
import { ShowMore } from "@/components/Disclosure";
import { Payload } from "@/components/Payload";
import { ExternalLink } from "@/components/Values";
import { useLiveSettings } from "@/features/approvals/toolRules";
import { formatCount, formatNumber, formatScore } from "@/lib/format";
import { containsText, toDisplayText } from "@/lib/text";
import { getChunkKey, getDocumentKey, getDocumentName } from "@/lib/turns";
import type { Outline } from "./outlineQuery";

type Hit = Schemas["Retrieval"];
type Ranking = { kept: Hit[]; dropped: Hit[] };

const INITIAL_HIT_COUNT = 10;
const MAX_TAG_COUNT = 6;
const MAX_TAG_LENGTH = 60;

/** Returns the metadata of `hit` that its card does not already show. The step has all of it. */
function formatTags(hit: Hit): string[] {
  const shownTexts: unknown[] = [hit.documentName, hit.documentId, hit.url, hit.contentPreview];
  const shownNumbers = [
    [/chunk/i, getChunkKey(hit)],
    [/score/i, hit.score],
    [/distance/i, hit.distance],
  ] as const;
  const isShown = (name: string, value: unknown) =>
    shownTexts.includes(value) ||
    shownNumbers.some(
      ([pattern, shown]) => pattern.test(name) && toDisplayText(value) === `${shown}`,
    );
  return Object.entries<unknown>(hit.metadata ?? {})
    .filter(([name, value]) => value !== null && !isShown(name, value))
    .map(([name, value]) => `${name}: ${[value].flat().map(toDisplayText).join(", ")}`)
    .filter((tag) => tag.length <= MAX_TAG_LENGTH)
    .slice(0, MAX_TAG_COUNT);
}

interface HitCardProps {
  hit: Hit;
  /** Adds links to this agent's other turns. */
  agentId?: string;
  /** Whether the answer is based on `hit`, if that is known. */
  isUsed?: boolean;
  highlight?: string;
}

function HitCard({ hit, agentId, isUsed, highlight }: HitCardProps) {
  const filters = { document: getDocumentKey(hit), chunk: getChunkKey(hit) };
  return (
    <div className="card hit">
      <header>
        {hit.score != null && (
          <span className="score" title={`Score ${hit.score}`}>
            <span className="unseen">Score </span>
            {formatScore(hit.score)}
          </span>
        )}
        {hit.score == null && hit.distance != null && (
          <span className="score" title="Lower is closer">
            distance {formatScore(hit.distance)}
          </span>
        )}
        <h4>{getDocumentName(hit)}</h4>
        {filters.chunk != null && <span className="muted words">chunk {filters.chunk}</span>}
        {isUsed !== undefined && (
          <span className={isUsed ? "pill followed" : "pill plain"}>
            {isUsed ? "Used in the answer" : "Not used"}
          </span>
        )}
        {formatTags(hit).map((tag) => (
          <span key={tag} className="pill plain">
            {tag}
          </span>
        ))}
      </header>
      <Payload value={hit.contentPreview} isProse previewLength={600} highlight={highlight} />
      <footer>
        <ExternalLink href={hit.url}>Open in knowledge base</ExternalLink>
        {agentId && (filters.document ?? hit.chunkId) && (
          <>
            <Link to={buildAgentPath(agentId, "/search", filters)}>
              Other turns that used this {filters.chunk == null ? "document" : "chunk"}
            </Link>
            {isUsed && (
              <Link to={buildAgentPath(agentId, "/search", { ...filters, followed: true })}>
                Answers based on it
              </Link>
            )}
          </>
        )}
      </footer>
    </div>
  );
}

/** `usedIndexes` are those of the hits on which the answer is based. */
export function HitSection({ turn, usedIndexes }: { turn: Outline; usedIndexes?: number[] }) {
  const { retrievals: hits, agent_id: agentId } = turn;
  const settings = useLiveSettings(agentId);
  const searchStepIds = [...new Set(hits.map((hit) => hit.step_id))];
  function formatSearchHeading(stepId: string) {
    const gist = turn.steps.find((step) => step.id === stepId)?.gist;
    return `Search ${searchStepIds.indexOf(stepId) + 1}${gist ? `: ${gist}` : ""}`;
  }
  const lacksLinks =
    settings && !settings.knowledge_base_url && hits.some((hit) => hit.documentId && !hit.url);
  return (
    <section>
      <h3>
        Retrieval hits <span className="tally">{formatNumber(hits.length)}</span>
      </h3>
      <div className="stack tight hit-list">
        <ShowMore items={hits} noun="hits" initialCount={INITIAL_HIT_COUNT}>
          {(hit, index) => (
            <Fragment key={index}>
              {searchStepIds.length > 1 && hit.step_id !== hits[index - 1]?.step_id && (
                <p className="hint words">{formatSearchHeading(hit.step_id)}</p>
              )}
              <HitCard
                hit={hit}
                agentId={agentId}
                isUsed={hit.contentPreview ? usedIndexes?.includes(index) : undefined}
              />
            </Fragment>
          )}
        </ShowMore>
        {lacksLinks && (
          <p className="hint">
            <Link to={buildAgentPath(agentId, "/configure")}>Set a link pattern</Link> to open hits
            in your knowledge base.
          </p>
        )}
      </div>
    </section>
  );
}

export function isRanking(value: unknown): value is Ranking {
  const { kept, dropped } = value as Partial<Ranking>;
  return Array.isArray(kept) && Array.isArray(dropped);
}

/** The hits that a reranker kept for the model, and those that it dropped. */
export function RankedHits({ ranking, highlight }: { ranking: Ranking; highlight?: string }) {
  const { kept, dropped } = ranking;
  function renderGroup(heading: string, hits: Hit[]) {
    const matchIndex = hits.findIndex((hit) => containsText(hit.contentPreview ?? "", highlight));
    const initialCount = Math.max(INITIAL_HIT_COUNT, matchIndex + 1);
    return (
      <div className="stack tight">
        <p className="hint">{heading}</p>
        <ShowMore items={hits} noun="hits" initialCount={initialCount}>
          {(hit, index) => <HitCard key={index} hit={hit} highlight={highlight} />}
        </ShowMore>
      </div>
    );
  }
  return (
    <div className="stack ranking">
      {renderGroup(`Kept ${formatCount(kept.length, "hit")}`, kept)}
      {dropped.length > 0 &&
        renderGroup(
          `Dropped ${formatCount(dropped.length, "hit")}, with their scores before reranking`,
          dropped,
        )}
    </div>
  );
}
