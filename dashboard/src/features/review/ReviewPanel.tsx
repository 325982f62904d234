import { type KeyboardEvent, type Ref, useImperativeHandle, useRef, useState } from "react";
import { flushSync } from "react-dom";
import { refetchQueries } from "@/api/queries";
import { ActionButton } from "@/components/Buttons";
import { Field, Form, SubmitButton } from "@/components/Form";
import { Icon } from "@/components/Icon";
import { ScoreList } from "./ScoreList";
import {
  type DraftKind,
  getDraft,
  type ReviewedTurn,
  saveDraft,
  saveVerdict,
  setDraft,
  useDraft,
} from "./scores";

const EDITOR_LABELS = {
  note: { name: "comment", label: "Note", submitLabel: "Save note" },
  correction: { name: "expected", label: "Expected answer", submitLabel: "Save answer" },
};
const VERDICT_BUTTONS = [
  ["right", "Right", "check"],
  ["wrong", "Wrong", "close"],
] as const;

function getCurrentAnswer({ scores, assistant_response }: ReviewedTurn): string {
  const correction = scores.findLast((score) => score.source === "operator" && score.expected);
  return correction?.expected ?? assistant_response ?? "";
}

interface DraftEditorProps {
  turn: ReviewedTurn;
  kind: DraftKind;
  onSaved: () => unknown;
  onClose: () => void;
}

function DraftEditor({ turn, kind, onSaved, onClose }: DraftEditorProps) {
  const { name, label, submitLabel } = EDITOR_LABELS[kind];
  const text = useDraft(turn, kind) ?? (kind === "note" ? "" : getCurrentAnswer(turn));
  async function handleSubmit() {
    await saveDraft(turn, kind, text);
    onClose();
    await onSaved();
  }
  function handleKeyDown(event: KeyboardEvent<HTMLTextAreaElement>) {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) {
      event.currentTarget.form?.requestSubmit();
    } else if (event.key === "Escape") {
      // Closes the editor only, and not the dialog or the turn around it.
      event.preventDefault();
      event.stopPropagation();
      onClose();
    }
  }
  function discardDraft() {
    setDraft(turn, kind, undefined);
    onClose();
  }
  return (
    <Form className="stack tight" onSubmit={handleSubmit}>
      <Field
        as="textarea"
        name={name}
        label={label}
        hint="Ctrl+Enter saves it."
        rows={3}
        required
        dir="auto"
        value={text}
        onChange={(event) => setDraft(turn, kind, event.target.value)}
        onKeyDown={handleKeyDown}
      />
      <div className="actions">
        <SubmitButton>{submitLabel}</SubmitButton>
        <button type="button" className="quiet" onClick={discardDraft}>
          Cancel
        </button>
      </div>
    </Form>
  );
}

export interface ReviewPanelHandle {
  openEditor: (kind: DraftKind) => void;
}

interface ReviewPanelProps {
  turn: ReviewedTurn;
  /** Reloads `turn` after a score is saved. */
  onSaved?: () => unknown;
  ref?: Ref<ReviewPanelHandle>;
}

/** A turn's scores, and the controls for a verdict, a note and an expected answer. */
export function ReviewPanel({ turn, onSaved = refetchQueries, ref }: ReviewPanelProps) {
  const sectionRef = useRef<HTMLElement>(null);
  const [editorKind, setEditorKind] = useState(() =>
    (["note", "correction"] as const).find((kind) => getDraft(turn, kind)),
  );
  function openEditor(kind: DraftKind) {
    flushSync(() => setEditorKind(kind));
    sectionRef.current?.querySelector("textarea")?.focus();
  }
  function closeEditor() {
    setEditorKind(undefined);
    sectionRef.current?.focus({ preventScroll: true });
  }
  useImperativeHandle(ref, () => ({ openEditor }));
  return (
    <section className="review" aria-label="Review" tabIndex={-1} ref={sectionRef}>
      <div className="actions">
        <h3>Review</h3>
        {VERDICT_BUTTONS.map(([verdict, label, icon]) => (
          <ActionButton
            key={verdict}
            aria-pressed={turn.verdict === verdict}
            onAction={async () => {
              await saveVerdict(turn, turn.verdict === verdict ? null : verdict);
              await onSaved();
            }}
          >
            <Icon name={icon} />
            {label}
          </ActionButton>
        ))}
        <button type="button" className="quiet" onClick={() => openEditor("note")}>
          Add a note
        </button>
        <button type="button" className="quiet" onClick={() => openEditor("correction")}>
          Correct the answer
        </button>
      </div>
      {editorKind && (
        <DraftEditor
          key={editorKind}
          turn={turn}
          kind={editorKind}
          onSaved={onSaved}
          onClose={closeEditor}
        />
      )}
      <ScoreList scores={turn.scores} />
    </section>
  );
}
