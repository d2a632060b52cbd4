// A place in the console is a hash, such as `#jobs?state=dead`.

/**
 * @param {string} name
 * @param {Record<string, string | number | null | undefined>} [query] What is empty is left out.
 */
export function link(name, query = {}) {
  const given = Object.entries(query).flatMap(([key, value]) => (value ? [[key, String(value)]] : []));
  return given.length > 0 ? `#${name}?${new URLSearchParams(given)}` : `#${name}`;
}

export function currentRoute() {
  const [name = "", ...rest] = location.hash.slice(1).split("?");
  return { name, query: new URLSearchParams(rest.join("?")) };
}
