// What only Node can do.

/** @import { KeyValues } from "./types.js" */
import { createHash } from "node:crypto";
import { existsSync, mkdirSync, readFileSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";

/**
 * Storage that outlives the process: a file for each key, replaced whole and flushed. One process may use it at a time.
 * @param {string} folder
 * @returns {KeyValues}
 */
export function folderStorage(folder) {
  mkdirSync(folder, { recursive: true, mode: 0o700 });
  const fileOf = (/** @type {string} */ key) => join(folder, `${createHash("sha256").update(key).digest("hex")}.json`);
  return {
    getItem: (key) => (existsSync(fileOf(key)) ? readFileSync(fileOf(key), "utf8") : null),
    setItem(key, value) {
      const file = fileOf(key);
      writeFileSync(`${file}.new`, value, { mode: 0o600, flush: true });
      renameSync(`${file}.new`, file);
    },
    removeItem: (key) => rmSync(fileOf(key), { force: true }),
  };
}
