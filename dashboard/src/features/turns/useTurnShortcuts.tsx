import { useState } from "react";
import { Dialog } from "@/components/Dialog";
import { useShortcut } from "@/features/conversations/useShortcut";
import type { Finding } from "./findingOrder";
import { showError, type TurnListState } from "./useTurnList";

const LEGEND: [keys: string[], description: string][] = [
  [["j", "k"], "Next or previous turn"],
  [["Enter"], "Open or close the turn"],
  [["Esc"], "Close the focused step, or else the focused turn"],
  [["n", "p"], "Open the next or previous turn with a finding"],
  [["s"], "Go to the open turn's steps, where j, k and the arrows move between them"],
  [["e", "E"], "Next or previous error in the open turn"],
  [["/"], "Search within the open turn"],
  [["[", "]"], "Previous or next conversation"],
  [["?"], "This list"],
];

const getFocusedTurnId = () => document.activeElement?.closest<HTMLElement>(".turn")?.dataset.turn;

function getFirstVisibleTurnId() {
  const cards = [...document.querySelectorAll<HTMLElement>("article.turn")];
  return cards.find((card) => card.getBoundingClientRect().top > 0)?.dataset.turn;
}

interface ShortcutsProps {
  turnList: TurnListState;
  findings: Finding[];
}

/** Binds the debug view's keys. Returns a button that lists them, and the dialog that it opens. */
export function useTurnShortcuts({ turnList, findings }: ShortcutsProps) {
  const [isLegendOpen, setIsLegendOpen] = useState(false);
  const { rows, currentRow } = turnList;

  function moveFocus(offset: -1 | 1) {
    const focusedId = getFocusedTurnId();
    const nextId = focusedId
      ? rows[rows.findIndex(({ id }) => id === focusedId) + offset]?.id
      : getFirstVisibleTurnId();
    if (nextId) turnList.focusTurn(nextId);
    else if (focusedId) turnList.loadMore(offset > 0 ? "next" : "previous").catch(showError);
  }

  function openFlaggedTurn(offset: -1 | 1) {
    const ids = [...new Set(findings.map((finding) => finding.turn_id))];
    const index = currentRow ? ids.indexOf(currentRow.id) : -1;
    const nextId = ids.at(index < 0 ? Math.min(offset, 0) : (index + offset) % ids.length);
    if (index >= 0) turnList.closeTurn(ids[index]);
    if (nextId) turnList.openTurn(nextId);
  }

  function closeFocusedTurn() {
    const focusedId = getFocusedTurnId();
    if (focusedId) turnList.closeTurn(focusedId);
  }

  useShortcut("j", () => moveFocus(1));
  useShortcut("k", () => moveFocus(-1));
  useShortcut("ArrowDown", () => moveFocus(1), ".turn-summary");
  useShortcut("ArrowUp", () => moveFocus(-1), ".turn-summary");
  useShortcut("n", () => openFlaggedTurn(1));
  useShortcut("p", () => openFlaggedTurn(-1));
  useShortcut("Escape", closeFocusedTurn);
  useShortcut("?", () => setIsLegendOpen(true));

  return {
    legendButton: (
      <button type="button" className="link shortcuts" onClick={() => setIsLegendOpen(true)}>
        Shortcuts
      </button>
    ),
    legendDialog: isLegendOpen && (
      <Dialog title="Keyboard shortcuts" onClose={() => setIsLegendOpen(false)}>
        <dl className="legend">
          {LEGEND.map(([keys, description]) => (
            <div key={description}>
              <dt>
                {keys.map((key) => (
                  <kbd key={key}>{key}</kbd>
                ))}
              </dt>
              <dd>{description}</dd>
            </div>
          ))}
        </dl>
      </Dialog>
    ),
  };
}
