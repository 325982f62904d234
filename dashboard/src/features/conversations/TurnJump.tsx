import type { ReactNode, SubmitEvent } from "react";
import { formatError } from "@/api/errors";
import { ActionButton } from "@/components/Buttons";
import { showToast } from "@/components/Toasts";

// The API starts at the nearest turn that exists.
const LAST_INDEX = Number.MAX_SAFE_INTEGER;

interface TurnJumpProps {
  /** Returns the index of the turn that it reached. */
  onJump: (turnIndex: number) => Promise<number | undefined>;
  children?: ReactNode;
}

/** Controls that reach any turn of a conversation in one step. */
export function TurnJump({ onJump, children }: TurnJumpProps) {
  async function handleSubmit(event: SubmitEvent<HTMLFormElement>) {
    event.preventDefault();
    const turnIndex = Number(new FormData(event.currentTarget).get("turnIndex"));
    try {
      if ((await onJump(turnIndex)) === turnIndex) return;
      showToast(`There is no turn ${turnIndex}. Showing the nearest turn.`, "bad");
    } catch (error) {
      showToast(formatError(error), "bad");
    }
  }
  return (
    <nav className="turn-jump" aria-label="Turn navigation">
      <form onSubmit={handleSubmit}>
        <label>
          Go to turn
          <input name="turnIndex" type="number" min={0} max={1e9} inputMode="numeric" required />
        </label>
        <button type="submit">Go</button>
      </form>
      <div className="joined">
        <ActionButton onAction={() => onJump(0)}>First turn</ActionButton>
        <ActionButton onAction={() => onJump(LAST_INDEX)}>Last turn</ActionButton>
      </div>
      {children}
    </nav>
  );
}
