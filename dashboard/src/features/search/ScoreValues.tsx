import type { Schemas } from "@/api/client";
import { formatScoreValue } from "@/lib/format";
import { isRating } from "./scoreNames";

const MAX_VISIBLE_SCORES = 3;

type FoundTurn = Schemas["FoundTurn"];

/** Returns the name and text of each score of `turn`, starting with those in `selectedNames`. */
export function listScoreValues(turn: FoundTurn, selectedNames: string[]) {
  const isSelected = (name: string) => Number(selectedNames.includes(name));
  return Object.entries(turn.score_values ?? {})
    .filter(([name]) => !isRating(name) || isSelected(name))
    .sort(([a], [b]) => isSelected(b) - isSelected(a))
    .map(([name, value]) => [name, typeof value === "number" ? formatScoreValue(value) : value]);
}

export function ScoreValues({ turn, selectedNames }: { turn: FoundTurn; selectedNames: string[] }) {
  const scores = listScoreValues(turn, selectedNames);
  const omitted = scores.slice(MAX_VISIBLE_SCORES).map((score) => score.join(" "));
  if (!scores.length) return "–";
  return (
    <ul>
      {scores.slice(0, MAX_VISIBLE_SCORES).map(([name, text]) => (
        <li key={name} title={`${name} ${text}`}>
          <span className="muted">{name}</span> <span>{text}</span>
        </li>
      ))}
      {omitted.length > 0 && (
        <li className="muted" title={omitted.join("\n")}>{`${omitted.length} more`}</li>
      )}
    </ul>
  );
}
