// A stream's offsets count UTF-8 bytes. These need no `TextEncoder`, which older versions of Hermes lack.

/** @param {string} text */
export function byteLength(text) {
  let bytes = 0;
  for (const character of text) bytes += widthOf(character);
  return bytes;
}

/**
 * The longest start of the text that has at most this many bytes.
 * @param {string} text
 * @param {number} bytes
 */
export function firstBytes(text, bytes) {
  let [end, left] = [0, bytes];
  for (const character of text) {
    left -= widthOf(character);
    if (left < 0) break;
    end += character.length;
  }
  return text.slice(0, end);
}

/** @param {string} character One code point. */
function widthOf(character) {
  if (character.length === 2) return 4;
  const code = character.charCodeAt(0);
  return code < 0x80 ? 1 : code < 0x800 ? 2 : 3;
}
