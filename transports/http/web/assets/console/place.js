// Where the reader is. It is all in the address, so any list or conversation can be linked to.

export function here() {
  const [, view, query] = /^#?([^?]*)\??(.*)/.exec(location.hash);
  return { ...Object.fromEntries(new URLSearchParams(query)), view: view || "overview" };
}

export function linkTo({ view, ...values }) {
  const query = new URLSearchParams(Object.entries(values).filter(([, value]) => value));
  return query.size ? `#${view}?${query}` : `#${view}`;
}

/** The same place, with no conversation open. */
export const listOf = (place) => ({ ...place, owner: "", session: "" });
