// A mention is `@` and a member's name in the text, and that member's id beside it.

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
 * @param {{id: string, name: string}[]} members
 */
export function mentionedIn(text, members) {
  const found = new Set(text.match(mentionPattern(members.map((member) => member.name))));
  return members.filter((member) => found.has(`@${member.name}`)).map((member) => member.id);
}
