/** A failed request. `status` is 0 if the server could not be reached. */
export class ApiError extends Error {
  constructor(
    readonly status: number,
    detail: string,
    readonly body: Record<string, unknown> | null = null,
  ) {
    super(detail);
  }
}

const FIELD_ERROR_BOUNDARY = /(?<=\.) (?=[a-z_]+(?:\.[^:]*)?: )/;
const FIELD_ERROR = /^([a-z_]+(?:\..*?)?): (.*)$/s;

const VALIDATION_MESSAGES: [RegExp, string][] = [
  [
    /^String should match pattern '\\S'.*|^String should have at least 1 char.*/,
    "it cannot be empty.",
  ],
  [/^Field required.*/, "it cannot be empty."],
  [/^String should match pattern.*/s, "it has a character that is not allowed, or is too long."],
  [/^String should have at most (\d+) characters.*/, "use $1 characters at most."],
  [/^\w+ should have at most (\d+) items.*/, "give $1 at most."],
  [/^Input should be a (valid|finite) number.*/, "enter a number, such as 2.5."],
  [/^Input should be a valid integer.*/, "enter a whole number."],
  [/^Input should be a valid date.*/, "enter a date and a time."],
  [/^Input should be greater than or equal to (.*)\.$/, "enter $1 or more."],
  [/^Input should be less than or equal to (.*)\.$/, "enter $1 or less."],
  [/^(?:Input|Value|String) should/, "it should"],
];

export function hasStatus(error: unknown, ...statuses: number[]): error is ApiError {
  return error instanceof ApiError && statuses.includes(error.status);
}

/** Returns one message for each field that a 422 names, or else the message of `error`. */
export function splitFieldErrors(error: unknown): string[] {
  const message = error instanceof Error ? error.message : String(error);
  return hasStatus(error, 422) ? message.split(FIELD_ERROR_BOUNDARY) : [message];
}

/** Rewrites `message`, which starts with the path `fieldName`, to start with `label`. */
export function formatFieldError(message: string, fieldName: string, label: string): string {
  const suffix = message.slice(fieldName.length);
  const pathEnd = suffix.indexOf(": ");
  const subpath = suffix.slice(1, Math.max(pathEnd, 1)).replace(/\.?\[key\]$/, "");
  const reason = suffix.slice(pathEnd + 2);
  const rule = VALIDATION_MESSAGES.find(([pattern]) => pattern.test(reason));
  const position = /^\d+$/.test(subpath) ? `entry ${Number(subpath) + 1}` : subpath;
  return `${label}${position && ` (${position})`}: ${rule ? reason.replace(...rule) : reason}`;
}

/** Returns the message of `error` for display, with field paths turned into labels. */
export function formatError(error: unknown): string {
  return splitFieldErrors(error)
    .map((message) => {
      const name = hasStatus(error, 422) && message.match(FIELD_ERROR)?.[1].split(".")[0];
      if (!name) return message;
      return formatFieldError(
        message,
        name,
        name[0].toUpperCase() + name.slice(1).replaceAll("_", " "),
      );
    })
    .join(" ");
}
