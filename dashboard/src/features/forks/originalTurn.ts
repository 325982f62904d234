import { request, type Schemas } from "@/api/client";
import { TURN_URL } from "../steps/outlineQuery";

type Turn = Schemas["Turn"];
type WithMessage = Pick<Turn, "user_message">;

/** A row holds only the start of a long message. */
const COMPARED_PREFIX_LENGTH = 400;

function normalizeQuestion({ user_message: text }: WithMessage): string {
  return (text ?? "")
    .slice(0, COMPARED_PREFIX_LENGTH)
    .toLowerCase()
    .replace(/\s+/g, " ")
    .trim()
    .replace(/[?!.… ]+$/, "");
}

export const hasSameQuestion = (first: WithMessage, second: WithMessage) =>
  normalizeQuestion(first) === normalizeQuestion(second);

/** Returns the turn with its tool calls untruncated, and without steps. */
export async function fetchTurn(conversationId: string, turnId: string, signal?: AbortSignal) {
  const path = { conversationId, turnId };
  return (await request("get", TURN_URL, { path, query: { steps: "none" }, signal })).turn as Turn;
}

/**
 * Returns the turn to compare `turn` with. For a fork made before a turn, it is that turn.
 * Otherwise it is `about_turn_id` if that has the same question, else the latest copied turn that
 * has, else `about_turn_id` anyway.
 */
export async function findOriginalTurn(
  turn: WithMessage,
  fork: Schemas["ConversationView"],
  signal: AbortSignal,
): Promise<Turn | null> {
  const conversationId = fork.forked_from as string;
  const fetchOriginal = (turnId: string) => fetchTurn(conversationId, turnId, signal);
  if (fork.forked_before_turn_id) return fetchOriginal(fork.forked_before_turn_id);
  const aboutTurn = fork.about_turn_id ? await fetchOriginal(fork.about_turn_id) : null;
  if (aboutTurn && hasSameQuestion(aboutTurn, turn)) return aboutTurn;
  let latestId: string | undefined;
  let cursor: string | null = null;
  do {
    const page: Schemas["DebugLog"] = await request(
      "get",
      "/agents/conversations/{conversationId}/debug-log",
      { path: { conversationId }, query: { limit: 500, cursor }, signal },
    );
    latestId =
      page.turns.findLast(
        (row) => row.turn_index < fork.copied_turn_count && hasSameQuestion(row, turn),
      )?.id ?? latestId;
    cursor = page.next_cursor;
  } while (cursor);
  return latestId ? fetchOriginal(latestId) : aboutTurn;
}
