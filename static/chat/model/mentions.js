// A mention is `@` and a label in the text, and the user's id in `mentions`. The message's `metadata.mentioned_as`
// pairs the two, so that the mention outlasts a change of name.

/** @import { Message } from "../../sdk/tidings.js" */

/** @typedef {[label: string, user: string]} Mention */

/**
 * Matches `@name` for any of the names, the longest first, and not as the start of a longer word.
 * @param {string[]} names
 */
export function mentionPattern(names) {
  const escaped = names
    .toSorted((a, b) => b.length - a.length)
    .map((name) => name.replace(/[\\^$.*+?()[\]{}|/]/g, "\\$&"));
  return new RegExp(
    `(?<![a-zA-Z0-9])@(?:${escaped.join("|") || "(?!)"})(?![\\p{sc=Latin}\\p{sc=Cyrillic}\\p{N}_])`,
    "gu",
  );
}

/**
 * @param {string} text
 * @param {Mention[]} candidates Of two with the same label, the later counts.
 */
export function mentionsIn(text, candidates) {
  const found = new Set(text.match(mentionPattern(candidates.map(([label]) => label))));
  return [...new Map(candidates)].filter(([label]) => found.has(`@${label}`));
}

/**
 * How a message names the users that it mentions. Where it does not say, their present names are assumed.
 * @param {Pick<Message, "mentions" | "metadata">} message
 * @param {(user: string) => string} nameOf
 * @returns {Mention[]}
 */
export function mentionsOf({ mentions = [], metadata }, nameOf) {
  // Any client may have written it.
  const pairs = Array.isArray(metadata?.mentioned_as) ? metadata.mentioned_as : [];
  return mentions.flatMap((user) => {
    const labels = pairs.filter((pair) => pair?.[1] === user && typeof pair[0] === "string").map(([label]) => label);
    return (labels.length > 0 ? labels : [nameOf(user)]).map((label) => /** @type {Mention} */ ([label, user]));
  });
}

/**
 * The fields of a message that say whom its text mentions.
 * @param {string} text
 * @param {Mention[]} candidates
 * @param {Pick<Message, "text" | "mentions" | "metadata">} [before] The message, if this is a new text for it.
 */
export function mentionFields(text, candidates, before = {}) {
  const found = mentionsIn(text, candidates);
  // An app may mention users whom the text does not name, and an edit must not drop those.
  const named = new Set(mentionsIn(before.text ?? "", candidates).map(([, user]) => user));
  const unnamed = before.mentions?.filter((user) => !named.has(user)) ?? [];
  const hasPairs = found.length > 0 || before.metadata?.mentioned_as !== undefined;
  return {
    mentions: [...new Set([...unnamed, ...found.map(([, user]) => user)])],
    ...(hasPairs && { metadata: { ...before.metadata, mentioned_as: found } }),
  };
}
