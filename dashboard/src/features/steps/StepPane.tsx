// The selected step, fetched alone. A model call opens on the part of its prompt that is new.

import { useQuery } from "@tanstack/react-query";
import { useEffect, useRef, useState } from "react";
import { Link } from "react-router";
import { request, type Schemas } from "@/api/client";
import { buildAbsoluteUrl, buildTurnPath } from "@/app/links";
import { CopyButton } from "@/components/Buttons";
import { Disclosure } from "@/components/Disclosure";
import { QueryView } from "@/components/Feedback";
import { Icon, type IconName } from "@/components/Icon";
import { MediaList } from "@/components/Media";
import { Fact } from "@/components/Values";
import { formatCount, formatDuration, formatLabel, formatMoney, formatNumber } from "@/lib/format";
import { containsText } from "@/lib/text";
import { getTurnPathIds, type Outline, type OutlineStep, TURN_URL } from "./outlineQuery";
import { RawSpan, StepPayload } from "./StepPayloads";
import type { Selection } from "./selection";
import { scrollToMark } from "./textRanges";

type StepView = Schemas["StepView"];

const STEP_URL = `${TURN_URL}/steps/{stepId}` as const;
const COST_SOURCES = {
  sender: "as reported",
  settings: "from the settings",
  price_table: "from the price table",
};
const DIFF_TAGS: Record<string, "ins" | "del" | "div"> = { "+": "ins", "-": "del", " ": "div" };

interface StepProps {
  turn: Outline;
  step: OutlineStep;
}

/** Without a `view`, only `step` is returned, with its attributes and events. */
function useStepView({ turn, step }: StepProps, view?: "new" | "all", enabled = true) {
  const parameters = { path: { ...getTurnPathIds(turn), stepId: step.id }, query: { view } };
  return useQuery({
    queryKey: [STEP_URL, parameters, step.status, step.cost_cents],
    queryFn: async ({ signal }) =>
      (await request("get", STEP_URL, { ...parameters, signal })) as StepView,
    // Callers are keyed by step, so this only bridges a change of status or cost.
    placeholderData: (previous) => previous,
    staleTime: "static",
    gcTime: 0,
    enabled,
  });
}

interface StepPaneProps extends StepProps {
  title: string;
  selection: Selection;
  onMove: (offset: number) => void;
  onClose: () => void;
}

export function StepPane({ turn, step, title, selection, onMove, onClose }: StepPaneProps) {
  const renderButton = (label: string, key: string, icon: IconName, onClick: () => void) => (
    <button
      type="button"
      className={key === "k" ? "quiet square upward" : "quiet square"}
      aria-label={label}
      title={`${label} (${key})`}
      onClick={onClick}
    >
      <Icon name={icon} />
    </button>
  );
  return (
    <div className="step-pane">
      <header>
        <h4 className="words">{title}</h4>
        {renderButton("Previous step", "k", "down", () => onMove(-1))}
        {renderButton("Next step", "j", "down", () => onMove(1))}
        <CopyButton
          label="Copy a link to this step"
          icon="link"
          getText={() => buildAbsoluteUrl(buildTurnPath(turn, step.id))}
        />
        {renderButton("Close the step", "Esc", "close", onClose)}
      </header>
      <StepDetail key={step.id} turn={turn} step={step} selection={selection} />
    </div>
  );
}

function StepDetail({ selection, ...props }: StepProps & { selection: Selection }) {
  const { turn } = props;
  const { highlight, sourceKind } = selection;
  const ref = useRef<HTMLElement>(null);
  const [isPromptExpanded, setIsPromptExpanded] = useState(false);
  const query = useStepView(props, "new");
  const repeatedCount = query.data?.previous?.repeated ?? 0;
  const isSourceRepeated =
    Boolean(sourceKind && highlight && repeatedCount) &&
    !containsText(JSON.stringify(query.data?.step.input ?? ""), highlight);
  const showsFullPrompt = isPromptExpanded || isSourceRepeated;
  const fullQuery = useStepView(props, "all", showsFullPrompt);

  const isLoaded = Boolean(query.data && (fullQuery.data || !isSourceRepeated));
  useEffect(() => {
    const { highlight: text, sourceKind: kind } = selection;
    if (!isLoaded || !text) return;
    // A tool can echo a value that is also in its input. The source is the output.
    const isResult = (kind === "tool" || kind === "retrieval") && props.step.kind !== "model";
    const output = isResult ? ref.current?.querySelector("[data-field=output]") : null;
    if (!scrollToMark(output, text)) scrollToMark(ref.current, text);
  }, [isLoaded, selection, props.step.kind]);

  const renderField = (view: StepView, field: "input" | "output", title: string) => (
    <>
      <StepPayload {...view} field={field} title={title} highlight={highlight} />
      <MediaList items={view.media.filter(({ side }) => side === field)} />
    </>
  );

  function renderView(view: StepView) {
    const { step, previous } = view;
    const baseline = previous?.turn_id === turn.id ? "the previous call" : "the previous turn";
    const rawCounts = [
      formatCount(view.attribute_count, "attribute"),
      view.event_count > 0 && formatCount(view.event_count, "event"),
    ];
    return (
      <>
        <StepFacts step={step} />
        <StepPayload step={step} field="error" title="Error" highlight={highlight} />
        {previous?.changes.map(({ of, diff }) => (
          <details key={of} className="folded changed" open>
            <summary>
              <strong>{formatLabel(of)} changed</strong>since {baseline}
            </summary>
            <PromptDiff lines={diff} />
            <Link to={buildTurnPath({ ...turn, id: previous.turn_id }, previous.step_id)}>
              Open {baseline}
            </Link>
          </details>
        ))}
        {previous && previous.dropped > 0 && (
          <p className="hint">
            {`${formatCount(previous.dropped, "message")} of the previous prompt ${previous.dropped === 1 ? "is" : "are"} not in this one.`}
          </p>
        )}
        {previous?.has_same_prompt && (
          <p className="hint">The prompt is the same as in the previous call.</p>
        )}
        <div className="stack tight">
          {showsFullPrompt ? (
            <QueryView query={fullQuery}>{(full) => renderField(full, "input", "Input")}</QueryView>
          ) : (
            renderField(view, "input", repeatedCount ? `New since ${baseline}` : "Input")
          )}
          {repeatedCount > 0 && !showsFullPrompt && (
            <button type="button" className="link rest" onClick={() => setIsPromptExpanded(true)}>
              {`Show the whole prompt (${formatCount(repeatedCount, "more message")})`}
            </button>
          )}
        </div>
        {renderField(view, "output", "Output")}
        <Disclosure summary={rawCounts.filter(Boolean).join(", ")}>
          <FetchedRawSpan {...props} />
        </Disclosure>
      </>
    );
  }

  return (
    // biome-ignore lint/a11y/noNoninteractiveTabindex: the keyboard must be able to scroll it
    <section className="step-detail stack" aria-label="Selected step" tabIndex={0} ref={ref}>
      <QueryView query={query}>{renderView}</QueryView>
    </section>
  );
}

function FetchedRawSpan(props: StepProps) {
  return <QueryView query={useStepView(props)}>{({ step }) => <RawSpan step={step} />}</QueryView>;
}

function PromptDiff({ lines }: { lines: string[] }) {
  return (
    <div className="diff">
      {lines.map((line, index) => {
        const Tag = DIFF_TAGS[line[0]];
        return Tag ? (
          <Tag key={index}>{line.slice(1)}</Tag>
        ) : (
          <div key={index} className="muted">
            {line}
          </div>
        );
      })}
    </div>
  );
}

function StepFacts({ step }: { step: Schemas["Step"] }) {
  const tokenDetails = [
    step.cached_input_tokens && `${formatNumber(step.cached_input_tokens)} cached`,
    step.reasoning_tokens && `${formatNumber(step.reasoning_tokens)} reasoning`,
  ].filter(Boolean);
  return (
    <dl className="facts">
      {step.latency_ms != null && <Fact name="Latency">{formatDuration(step.latency_ms)}</Fact>}
      {step.first_token_ms != null && (
        <Fact name="Time to first token">{formatDuration(step.first_token_ms)}</Fact>
      )}
      {step.tokens_used != null && (
        <Fact name="Tokens">
          {formatNumber(step.tokens_used)}
          {tokenDetails.length > 0 && ` (${tokenDetails.join(", ")})`}
        </Fact>
      )}
      {step.cost_cents != null && (
        <Fact name="Cost">
          {formatMoney(step.cost_cents)} {step.cost_source && COST_SOURCES[step.cost_source]}
        </Fact>
      )}
      {step.model && <Fact name="Model">{step.model}</Fact>}
    </dl>
  );
}
