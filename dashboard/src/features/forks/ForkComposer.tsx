import { type KeyboardEvent, useState } from "react";
import { Link } from "react-router";
import { formatError, hasStatus } from "@/api/errors";
import { useApi } from "@/api/queries";
import { buildTranscriptPath } from "@/app/links";
import { ActionButton } from "@/components/Buttons";
import { Dialog } from "@/components/Dialog";
import { Notice } from "@/components/Feedback";
import { Form, SubmitButton, useFieldError } from "@/components/Form";
import { Icon } from "@/components/Icon";
import { formatCount } from "@/lib/format";
import { useLiveSettings } from "../approvals/toolRules";
import { UnguardedTools } from "../approvals/UnguardedTools";
import { TURN_URL } from "../steps/outlineQuery";
import { NoWebhookNotice } from "./NoWebhookNotice";
import { useWhatIfRun, type WhatIfRunOptions } from "./useWhatIfRun";

const LATE_ANSWER_HINT = " If the agent still answers, its turn will appear here.";

const scrollToCenter = (element: HTMLElement | null) =>
  void element?.scrollIntoView({ block: "center" });
const focusElement = (element: HTMLElement | null) => element?.focus();

function submitOnEnter(event: KeyboardEvent<HTMLTextAreaElement>) {
  if (event.key !== "Enter" || event.shiftKey || event.nativeEvent.isComposing) return;
  event.preventDefault();
  event.currentTarget.form?.requestSubmit();
}

function QuestionField({ conversation }: Pick<WhatIfRunOptions, "conversation">) {
  const { forked_from: sourceId, about_turn_id: turnId, turn_count: turnCount } = conversation;
  // If the original has expired, the field starts empty.
  const { data: original } = useApi(
    TURN_URL,
    { path: { conversationId: sourceId ?? "", turnId: turnId ?? "" }, query: { steps: "none" } },
    { enabled: Boolean(turnId), staleTime: "static" },
  );
  const [typedText, setTypedText] = useState<string | null>(null);
  const [shouldFocus] = useState(!turnCount);
  const { errorProps, errorElement } = useFieldError("text");
  return (
    <div className="field">
      <div className="ask-row">
        <textarea
          ref={shouldFocus ? focusElement : undefined}
          name="text"
          rows={1}
          required
          aria-label="Question"
          placeholder="Ask the agent…"
          value={typedText ?? original?.turn.user_message ?? ""}
          onChange={(event) => setTypedText(event.target.value)}
          onKeyDown={submitOnEnter}
          {...errorProps}
        />
        <SubmitButton>Run what-if</SubmitButton>
        {turnCount > 0 && (
          <button
            type="submit"
            name="history"
            value="follow_up"
            title="Run with this fork's own turns in the history too"
          >
            Follow up
          </button>
        )}
      </div>
      {errorElement}
    </div>
  );
}

/** The form that starts a what-if run in a fork. Render it only if `forked_from` is set. */
export function ForkComposer(props: WhatIfRunOptions) {
  const { conversation } = props;
  const { agent_id: agentId, webhook_error: storedError } = conversation;
  const settings = useLiveSettings(agentId);
  const { startRun, attempt, consentRequest } = useWhatIfRun(props);
  const submitQuestion = (values: FormData) =>
    startRun({
      text: String(values.get("text")),
      history: values.has("history") ? "follow_up" : "afresh",
    });
  return (
    <>
      <Form className="panel ask stack" onSubmit={submitQuestion}>
        <p>
          <strong>
            <Icon name="fork" /> What if?{" "}
          </strong>
          <span className="muted">
            The agent starts a new run after{" "}
            <Link to={buildTranscriptPath(agentId, conversation.id)}>
              {formatCount(conversation.copied_turn_count, "copied turn")}
            </Link>
            {!conversation.forked_before_turn_id &&
              ", or after those before your question if it is among them"}
            . The original stays as it is.
          </span>
        </p>
        {settings && !settings.webhook_url && <NoWebhookNotice agentId={agentId} />}
        <QuestionField conversation={conversation} />
        {Boolean(attempt?.error) && (
          <div ref={scrollToCenter}>
            <Notice tone="bad">
              {formatError(attempt?.error)}
              {hasStatus(attempt?.error, 502) && LATE_ANSWER_HINT}
            </Notice>
          </div>
        )}
        {!attempt && storedError && <Notice tone="bad">{storedError + LATE_ANSWER_HINT}</Notice>}
      </Form>
      {consentRequest && (
        <Dialog title="Some tools may run for real" onClose={() => consentRequest.resolve(false)}>
          <UnguardedTools agentId={agentId} tools={consentRequest.tools} />
          <div className="actions end">
            <button type="button" data-autofocus onClick={() => consentRequest.resolve(false)}>
              Cancel
            </button>
            <ActionButton className="danger" onAction={() => consentRequest.resolve(true)}>
              Run anyway
            </ActionButton>
          </div>
        </Dialog>
      )}
    </>
  );
}
