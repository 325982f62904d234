import type { Schemas } from "@/api/client";
import { Disclosure } from "@/components/Disclosure";
import { Payload } from "@/components/Payload";
import { RatingPills, Time } from "@/components/Values";

type Score = Schemas["Score"];

const MAX_VISIBLE_SCORES = 5;

function ScorePill({ score: { name, value, label, source } }: { score: Score }) {
  const isVerdict = name === "verdict" && source === "operator";
  if (value !== null && name === "user_feedback") {
    return <RatingPills turn={{ feedback: value > 0 ? "up" : "down" }} />;
  }
  if (value !== null && isVerdict) {
    return <RatingPills turn={{ verdict: value > 0 ? "right" : "wrong" }} />;
  }
  const result = [value, label].filter((part) => part !== null).join(", ");
  let text = result ? `${name}: ${result}` : name;
  if (isVerdict && label === "none") text = "Verdict cleared";
  if (name === "note" && source === "operator") text = "Note";
  return <span className="pill plain">{text}</span>;
}

function ScoreItem({ score }: { score: Score }) {
  const isOperator = score.source === "operator";
  const agentSender = score.name === "user_feedback" ? "The user" : "The agent";
  const sender = score.source === "evaluator" ? "An evaluator" : agentSender;
  return (
    <div className="remark">
      <p>
        <ScorePill score={score} />
        <span className="muted">{isOperator ? (score.by_name ?? score.by) : sender}</span>
        <span className="muted">
          <Time value={score.created_at} />
        </span>
      </p>
      {score.comment && <Payload value={score.comment} isProse />}
      {isOperator && score.expected && (
        <>
          <p className="muted">Expected answer:</p>
          <Payload value={score.expected} isProse />
        </>
      )}
    </div>
  );
}

const renderItems = (scores: Score[]) =>
  scores.map((score, index) => <ScoreItem key={index} score={score} />).reverse();

/** Lists `scores`, newest first. Evaluators' are collapsed, so that they bias no verdict. */
export function ScoreList({ scores }: { scores: Score[] }) {
  const items = renderItems(scores.filter(({ source }) => source !== "evaluator"));
  const evaluatorItems = renderItems(scores.filter(({ source }) => source === "evaluator"));
  const earlierItems = items.slice(MAX_VISIBLE_SCORES);
  return (
    <div className="remarks">
      {items.slice(0, MAX_VISIBLE_SCORES)}
      {earlierItems.length > 0 && (
        <Disclosure summary={`${earlierItems.length} earlier`}>{earlierItems}</Disclosure>
      )}
      {evaluatorItems.length > 0 && (
        <Disclosure summary={`${evaluatorItems.length} stored by evaluators`}>
          {evaluatorItems}
        </Disclosure>
      )}
    </div>
  );
}
