// JSON merge patches (RFC 7396), so that a save changes only what the user edited.

export type Fields = Record<string, unknown>;

const isObject = (value: unknown): value is Fields => typeof value === "object" && value !== null;

/** An unchecked box is equivalent to an unset field. */
const normalize = (value: unknown) => (value === undefined || value === false ? null : value);

const getOwn = (fields: unknown, name: string) =>
  isObject(fields) && Object.hasOwn(fields, name) ? fields[name] : null;

/** Returns the merge patch that turns `before` into `after`. */
export function computeMergePatch(before: unknown, after: Fields): Fields {
  const names = Object.keys({ ...(isObject(before) && before), ...after });
  const entries = names.flatMap((name): [string, unknown][] => {
    const [oldValue, value] = [getOwn(before, name), getOwn(after, name)];
    if (!isObject(value)) return normalize(oldValue) === normalize(value) ? [] : [[name, value]];
    const nestedPatch = computeMergePatch(oldValue, value);
    return oldValue && !Object.keys(nestedPatch).length ? [] : [[name, nestedPatch]];
  });
  return Object.fromEntries(entries);
}

/** Returns the values of `document` that `patch` would overwrite or remove. */
export function selectPatchedValues(document: unknown, patch: Fields): Fields {
  return Object.fromEntries(
    Object.entries(patch).map(([name, value]) => {
      const oldValue = getOwn(document, name);
      return [name, isObject(value) ? selectPatchedValues(oldValue, value) : oldValue];
    }),
  );
}

/** Returns each scalar that `patch` sets, with its path. */
export function listLeaves(
  patch: Fields,
  prefix: string[] = [],
): [path: string[], value: unknown][] {
  return Object.entries(patch).flatMap(([name, value]) =>
    isObject(value) ? listLeaves(value, [...prefix, name]) : [[[...prefix, name], value]],
  );
}
