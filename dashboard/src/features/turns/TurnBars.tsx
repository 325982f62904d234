import { type CSSProperties, type KeyboardEvent, type MouseEvent, useState } from "react";
import type { Schemas } from "@/api/client";

const OFFSET_BY_KEY: Record<string, number> = {
  ArrowLeft: -1,
  ArrowRight: 1,
  Home: Number.NEGATIVE_INFINITY,
  End: Number.POSITIVE_INFINITY,
};

interface TurnBarsProps {
  title: string;
  peaks: Schemas["Peak"][];
  median: number | null;
  turnsPerBar: number;
  flaggedIds: Set<string>;
  formatValue: (value: number) => string;
  onOpenTurn: (turnId: string) => void;
}

/** A slider with a bar for each turn. A click, or the arrow keys and Enter, opens one. */
export function TurnBars(props: TurnBarsProps) {
  const { title, peaks, median, turnsPerBar, flaggedIds, formatValue, onOpenTurn } = props;
  const values = peaks.map(({ value }) => value);
  const maxValue = Math.max(...values);
  const [selectedIndex, setSelectedIndex] = useState<number>();
  const [isActive, setIsActive] = useState(false);
  const clampIndex = (index: number) => Math.min(Math.max(index, 0), peaks.length - 1);
  const currentIndex = clampIndex(selectedIndex ?? values.indexOf(maxValue));
  const current = peaks[currentIndex];
  const valueText = `Turn ${current.turn_index}: ${formatValue(current.value)}`;
  const medianText = median == null ? "none recorded" : `median ${formatValue(median)}`;

  function selectBar(index: number) {
    setSelectedIndex(clampIndex(index));
    setIsActive(true);
  }
  function handleKeyDown(event: KeyboardEvent) {
    if (event.key === "Enter") onOpenTurn(current.turn_id);
    else if (event.key in OFFSET_BY_KEY) selectBar(currentIndex + OFFSET_BY_KEY[event.key]);
    else return;
    event.preventDefault();
  }
  function handleClick({ target }: MouseEvent) {
    const { turnId } = (target as HTMLElement).dataset;
    if (turnId) onOpenTurn(turnId);
  }
  return (
    <figure className="chart">
      <figcaption>
        <span>
          {title} by turn{turnsPerBar > 1 && `, max per ${turnsPerBar} turns`}
        </span>
        <span>{isActive ? valueText : medianText}</span>
      </figcaption>
      <div
        className="plot"
        role="slider"
        tabIndex={0}
        aria-label={`${title} by turn`}
        aria-valuemin={0}
        aria-valuemax={peaks.length - 1}
        aria-valuenow={currentIndex}
        aria-valuetext={valueText}
        onKeyDown={handleKeyDown}
        onClick={handleClick}
        onFocus={() => setIsActive(true)}
        onBlur={() => setIsActive(false)}
        onPointerLeave={() => setIsActive(false)}
      >
        {peaks.map(({ turn_id: turnId, value }, index) => (
          <i
            key={turnId}
            className={`${flaggedIds.has(turnId) ? "flagged" : ""}${isActive && index === currentIndex ? " chosen" : ""}`}
            style={{ "--share": value / (maxValue || 1) } as CSSProperties}
            data-turn-id={turnId}
            onPointerEnter={() => selectBar(index)}
          />
        ))}
      </div>
    </figure>
  );
}
