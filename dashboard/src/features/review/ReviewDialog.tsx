// Reviews turns or conversations one after another, by keyboard.

import { type ReactNode, useRef, useState } from "react";
import { useHotkeys } from "react-hotkeys-hook";
import { formatError } from "@/api/errors";
import { Dialog } from "@/components/Dialog";
import { Empty, QueryView } from "@/components/Feedback";
import { Icon } from "@/components/Icon";
import { showToast } from "@/components/Toasts";
import { formatNumber } from "@/lib/format";
import { ReviewedContent } from "./ReviewedContent";
import { ReviewPanel, type ReviewPanelHandle } from "./ReviewPanel";
import { getDraft, saveDraft, saveVerdict } from "./scores";
import { type QueueSource, useQueueItem } from "./useQueueItem";

const SHORTCUTS = { r: "right", w: "wrong", n: "note", c: "correct", j: "next", k: "previous" };

interface ReviewDialogProps {
  title: string;
  source: QueueSource;
  /** Stays above each item, such as the progress of labelling. */
  summary?: ReactNode;
  /** Says what to do after the last item. */
  endHint?: string;
  onClose: (hasSaved: boolean) => void;
}

export function ReviewDialog({ title, source, summary, endHint, onClose }: ReviewDialogProps) {
  const [index, setIndex] = useState(0);
  const { item, total, loadedCount, isAtEnd } = useQueueItem(source, index);
  const turn = item.data?.turn;
  const panelRef = useRef<ReviewPanelHandle>(null);
  const bodyRef = useRef<HTMLDivElement>(null);
  const isMoving = useRef(false);
  const hasSaved = useRef(false);

  /** Saves a typed note and `verdict`, then moves by `offset`. If a save fails, it stays. */
  async function move(offset: number, verdict?: "right" | "wrong") {
    // A quick second key must not mark a turn that nobody has seen.
    if (isMoving.current || (verdict && !turn) || index + offset < 0) return;
    isMoving.current = true;
    try {
      const note = turn && getDraft(turn, "note");
      if (turn && note?.trim()) {
        await saveDraft(turn, "note", note);
        hasSaved.current = true;
        showToast("Note saved.");
      }
      if (turn && verdict && turn.verdict !== verdict) {
        await saveVerdict(turn, verdict);
        hasSaved.current = true;
      }
      if (bodyRef.current?.contains(document.activeElement)) bodyRef.current.focus();
      setIndex(Math.min(index + offset, loadedCount));
    } catch (error) {
      showToast(formatError(error), "bad");
    } finally {
      isMoving.current = false;
    }
  }

  const actions: Record<string, () => unknown> = {
    r: () => move(1, "right"),
    w: () => move(1, "wrong"),
    n: () => panelRef.current?.openEditor("note"),
    c: () => panelRef.current?.openEditor("correction"),
    j: () => move(1),
    k: () => move(-1),
  };
  useHotkeys(
    Object.keys(actions),
    (event) => {
      const hasModifier = event.ctrlKey || event.metaKey || event.altKey;
      if (hasModifier || !actions[event.key]) return;
      event.preventDefault();
      if (!event.repeat) actions[event.key]();
    },
    { useKey: true },
  );

  return (
    <Dialog className="review-queue" title={title} onClose={() => onClose(hasSaved.current)}>
      <div className="actions">
        <button
          type="button"
          className="square"
          aria-label={`Previous ${source.scope}`}
          onClick={actions.k}
        >
          <Icon name="left" />
        </button>
        <button
          type="button"
          className="square"
          aria-label={`Next ${source.scope}`}
          onClick={actions.j}
        >
          <Icon name="right" />
        </button>
        <span role="status">
          {index < loadedCount && `${formatNumber(index + 1)} of ${formatNumber(total)}`}
        </span>
        <p className="keys muted">
          {Object.entries(SHORTCUTS).map(([key, label]) => (
            <span key={key}>
              <kbd>{key}</kbd> {label}
            </span>
          ))}
        </p>
      </div>
      {summary}
      <div className="stack" tabIndex={-1} data-autofocus ref={bodyRef}>
        {isAtEnd ? (
          <Empty title={`That was the last ${source.scope}`}>Esc closes this. {endHint}</Empty>
        ) : (
          <QueryView key={index} query={item}>
            {(loaded) => (
              <>
                <ReviewedContent item={loaded} />
                <ReviewPanel
                  turn={loaded.turn}
                  ref={panelRef}
                  onSaved={() => {
                    hasSaved.current = true;
                    return item.refetch();
                  }}
                />
              </>
            )}
          </QueryView>
        )}
      </div>
    </Dialog>
  );
}
