// What the web chat marks in a search hit.

import assert from "node:assert/strict";
import { test } from "node:test";
import { matchesIn } from "../../static/chat/model/folding.js";

test("a query marks the text as it was written", () => {
  for (const [text, query, marked] of [
    ["Café au lait", "CAFE la", ["Café", "la"]],
    ["I don’t know", "don't", ["don’t"]],
    ["co\u00adoper\u200bate", "cooperate", ["co\u00adoper\u200bate"]],
    ["أحمد ٤٢ ۷", "احمد 42 7", ["أحمد", "٤٢", "۷"]],
    ["I \u2764\ufe0f it 👍🏽 🇫🇷", "\u2764 👍 🇫🇷", ["\u2764\ufe0f", "👍🏽", "🇫🇷"]],
    ["👩‍💻", "👩‍💻", ["👩‍💻"]],
    ["red, wine; red wines; bored wine", '"red wine"', ["red, wine"]],
    ["wine that is red", '"red wine', ["wine", "red"]],
    ["今天去北京玩", "“北京”", ["北京"]],
    ["a (b) *", '( * ""', []],
  ]) {
    const marks = matchesIn(text, query).map((range) => text.slice(...range));
    assert.deepEqual(marks, marked, query);
  }
});
