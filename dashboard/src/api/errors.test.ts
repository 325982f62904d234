import { expect, test } from "vitest";
import { ApiError, formatError } from "./errors";

test("formats each field of a 422 with a label", () => {
  const detail = "sample_rate: Input should be a valid number. patterns.1: Field required.";
  expect(formatError(new ApiError(422, detail))).toBe(
    "Sample rate: enter a number, such as 2.5. Patterns (entry 2): it cannot be empty.",
  );
});

test("leaves other messages unchanged", () => {
  expect(formatError(new ApiError(409, "status: already decided."))).toBe(
    "status: already decided.",
  );
});
