// Compares text roughly as the server's search does. The server decides what a search finds.

const IGNORED = /[\p{Mn}\p{Default_Ignorable_Code_Point}'’ʼ\u0640]/gu;
/** Arabic letters that are written for one another. Forms with a hamza or a madda lose it as an accent. */
const LETTERS = new Map([
  ["\u0671", "\u0627"],
  ["\u0649", "\u064a"],
  ["\u06cc", "\u064a"],
  ["\u06a9", "\u0643"],
  ["\u0629", "\u0647"],
  ["ς", "σ"],
  ["ß", "ss"],
]);

/** @param {string} text */
export function fold(text) {
  return text
    .normalize("NFKD")
    .toLowerCase()
    .replace(IGNORED, "")
    .replace(/[\u0660-\u0669\u06f0-\u06f9]/g, (digit) => String(digit.charCodeAt(0) % 16))
    .replace(/[^ -~]/gu, (letter) => LETTERS.get(letter) ?? letter);
}

/**
 * Where the query's words, emoji and quoted phrases are in the text, as offsets in order and without overlap.
 * @param {string} text
 * @param {string} query
 * @returns {[number, number][]}
 */
export function matchesIn(text, query) {
  // For each unit of the folded text, the whole character that it came from.
  /** @type {[number, number][]} */
  const origins = [];
  let folded = "";
  for (const { segment, index } of new Intl.Segmenter().segment(text)) {
    folded += fold(segment);
    while (origins.length < folded.length) origins.push([index, index + segment.length]);
  }
  /** @type {[number, number][]} */
  const ranges = [];
  for (const { 0: match, index } of folded.matchAll(patternOf(query))) {
    const [start = 0, end = 0] = [origins[index]?.[0], origins[index + match.length - 1]?.[1]];
    const last = ranges.at(-1);
    if (last && start < last[1]) last[1] = end;
    else ranges.push([start, end]);
  }
  return ranges;
}

const TERM = /[\p{L}\p{M}\p{N}]+|[\p{Extended_Pictographic}\p{Emoji_Modifier}]|\p{Regional_Indicator}{1,2}/gu;
/** Of the scripts that put spaces between words. */
const IN_WORD = "[\\p{sc=Latin}\\p{sc=Cyrillic}\\p{sc=Greek}\\p{sc=Arabic}\\p{sc=Hebrew}\\p{N}]";
const BOUNDARY = `(?:(?<!${IN_WORD})|(?!${IN_WORD}))`;

/** @param {string} query */
function patternOf(query) {
  const choices = query.split(/["“”„«»]/).flatMap((part, at, parts) => {
    const terms = fold(part).match(TERM) ?? [];
    const isPhrase = at % 2 === 1 && at < parts.length - 1 && terms.length > 0;
    return isPhrase ? `${BOUNDARY}${terms.join("[^\\p{L}\\p{N}]*")}${BOUNDARY}` : terms;
  });
  return new RegExp(choices.sort((a, b) => b.length - a.length).join("|") || "(?!)", "gu");
}
