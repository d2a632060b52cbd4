// Looks for the messages nearest to a time. The server reads a bounded stretch for each page, so pages are merged here.

/** @import { Admin, FoundMessage, MessageQuery } from "../sdk/tidings.js" */

export const KEPT = 200;
const PAGES_PER_LOOK = 10;

/**
 * `next` is null once the server has read everything. Until then, `items` are the nearest only of what it has read.
 * @typedef {{items: FoundMessage[], next?: string | null}} Findings
 */

/**
 * @param {Admin} admin
 * @param {MessageQuery & {around: string}} query
 * @param {Findings} known
 * @returns {Promise<Findings>}
 */
export async function lookFurther(admin, query, known) {
  const distance = (/** @type {FoundMessage} */ { created_at }) =>
    Math.abs(Date.parse(created_at) - Date.parse(query.around));
  let { items, next } = known;
  for (let pages = 0; next !== null && pages < PAGES_PER_LOOK; pages++) {
    const page = await admin.findMessages({ ...query, cursor: next, limit: KEPT });
    items = [...items, ...page.items].sort((a, b) => distance(a) - distance(b)).slice(0, KEPT);
    next = page.next;
  }
  return { items, next };
}
