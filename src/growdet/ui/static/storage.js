// What the browser keeps for this folder: the changes that are not yet saved, and the user's choices.

let prefix = "";

export const useFolder = (key) => (prefix = `growdet/${key}/`);

/** A browser may be full or keep nothing. The tab then still holds the value, and warns before it closes. */
function attempt(act) {
  try {
    return act();
  } catch {
    return undefined;
  }
}

export const keep = (name, value) => attempt(() => localStorage.setItem(prefix + name, JSON.stringify(value)));
export const drop = (name) => attempt(() => localStorage.removeItem(prefix + name));

/** The values whose names start with `group`. */
export const kept = (group) =>
  attempt(() =>
    Object.entries(localStorage).filter(([name]) => name.startsWith(prefix + group)).map(([, text]) => JSON.parse(text)),
  ) ?? [];
