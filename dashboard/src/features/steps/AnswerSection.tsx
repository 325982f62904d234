// The answer. Hovering over a sentence or a value shows its source, and a click pins it.

import { type KeyboardEvent, useMemo, useState } from "react";
import type { Schemas } from "@/api/client";
import { formatError } from "@/api/errors";
import { Loading } from "@/components/Feedback";
import { Markdown, type MarkdownTree } from "@/components/Markdown";
import { Highlighted } from "@/components/Payload";
import { type Claim, createSegmenter, type Segment } from "./answerSegments";
import { ClaimSources, findConflict } from "./ClaimSources";
import type { Outline } from "./outlineQuery";
import { type SelectionControls, useReturnTarget } from "./selection";
import type { SourcesQuery } from "./useSources";

const PREVIEW_LENGTH = 6000;
const USAGE_HINT = "Hover over a sentence or a value to see its source. Click to pin it.";
const NO_ANSWER_REASONS = {
  failed: "The turn failed before it answered.",
  awaiting_approval: "The run is paused.",
  incomplete: "The turn never ended: nothing more arrived for 15 minutes.",
  succeeded: "No answer was recorded. The agent's instrumentation may leave out message text.",
};

interface AnswerSectionProps {
  turn: Outline;
  tree?: MarkdownTree;
  sourcesQuery: SourcesQuery;
  controls: SelectionControls;
}

export function AnswerSection(props: AnswerSectionProps) {
  const answer = props.turn.assistant_response;
  return (
    <section>
      <h3>Answer</h3>
      {answer ? (
        <SourcedAnswer key={answer} answer={answer} {...props} />
      ) : (
        <MissingAnswer turn={props.turn} />
      )}
    </section>
  );
}

function MissingAnswer({ turn }: { turn: Outline }) {
  if (turn.status === "running") return <Loading label="The agent is working…" />;
  const lastCall = turn.steps.findLast(({ kind }) => kind === "model" || kind === "tool");
  const endedWithTool = turn.status === "succeeded" && lastCall?.kind === "tool" && lastCall.gist;
  return (
    <p className="absent">
      {endedWithTool
        ? "No answer was recorded. The run ended with a tool call."
        : NO_ANSWER_REASONS[turn.status]}
    </p>
  );
}

/** Returns the value that most needs checking: one in conflict, or else one with no source. */
function findSuspectValue(sources: Schemas["Sources"]) {
  const values = sources.values.filter((value) => !value.step_id);
  return (
    values.find((value) => findConflict(sources, value)) ??
    values.find((value) => value.status === "unsourced")
  );
}

function SourcedAnswer({
  turn,
  answer,
  tree,
  sourcesQuery: { data, error, refetch },
  controls,
}: AnswerSectionProps & { answer: string }) {
  const sources = data?.answer === answer ? data : undefined;
  // The last hovered claim stays active, so that the pointer can move on to its link.
  const [hoveredClaim, setHoveredClaim] = useState<Claim | null>(null);
  const [pinnedClaim, setPinnedClaim] = useState<Claim | null>(null);
  const activeClaim = pinnedClaim ?? hoveredClaim ?? (sources && findSuspectValue(sources));
  const splitText = useMemo(() => sources && createSegmenter(answer, sources), [answer, sources]);
  const returnTarget = `${turn.id} answer`;
  const panelRef = useReturnTarget(returnTarget);

  function followSource(source: Schemas["Source"]) {
    // The page scrolls under the pointer, which must not change the claim that Back returns to.
    setPinnedClaim(activeClaim ?? null);
    controls.followSource(source, returnTarget);
  }

  function renderSegment({ text, passage, value, isTabStop }: Segment, index: number) {
    const claim = value ?? passage;
    if (!claim || !sources) return <Highlighted key={index} text={text} />;
    const togglePin = () => setPinnedClaim(claim === pinnedClaim ? null : claim);
    const handleKey = (event: KeyboardEvent) => {
      if (event.key === " ") togglePin();
      else if (event.key === "Enter" && claim.from.length) followSource(claim.from[0]);
      else return;
      event.preventDefault();
      event.stopPropagation();
    };
    const isActive = activeClaim === claim || (passage && activeClaim === passage);
    return (
      // biome-ignore lint/a11y/noStaticElementInteractions: a button would hide the text's structure
      <span
        key={index}
        className={isActive ? `traced pointed${pinnedClaim ? " pinned" : ""}` : "traced"}
        data-status={value && (findConflict(sources, value) ? "conflict" : value.status)}
        tabIndex={isTabStop ? 0 : undefined}
        onPointerOver={() => setHoveredClaim(claim)}
        onFocus={({ currentTarget }) => {
          setHoveredClaim(claim);
          if (currentTarget.matches(":focus-visible")) setPinnedClaim(null);
        }}
        onClick={togglePin}
        onKeyDown={handleKey}
      >
        <Highlighted text={text} />
      </span>
    );
  }

  return (
    <>
      <Markdown
        value={answer}
        tree={tree}
        previewLength={PREVIEW_LENGTH}
        renderText={splitText && ((text, start) => splitText(text, start).map(renderSegment))}
      />
      {/* biome-ignore lint/a11y/useSemanticElements: the styles of sections do not apply */}
      <div
        className="source-panel"
        role="region"
        aria-label="Source"
        aria-live="polite"
        ref={panelRef}
      >
        {sources && activeClaim && (
          <ClaimSources turn={turn} sources={sources} claim={activeClaim} onFollow={followSource} />
        )}
        {sources && !activeClaim && (
          <p className="hint">
            {sources.unknown ? `Some sources are unknown. ${sources.unknown}` : USAGE_HINT}
          </p>
        )}
        {pinnedClaim && (
          <p className="hint">
            Pinned.{" "}
            <button type="button" className="link" onClick={() => setPinnedClaim(null)}>
              Unpin
            </button>
          </p>
        )}
        {error && (
          <p className="hint">
            The sources could not be loaded: {formatError(error)}{" "}
            <button type="button" className="link" onClick={() => refetch()}>
              Try again
            </button>
          </p>
        )}
      </div>
    </>
  );
}
