// An app's before-write hook, on loopback.

import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import { json } from "node:stream/consumers";

export const REFUSAL = "Keep phone numbers out of the chat!";

/**
 * Refuses phone numbers and 👎, and masks "darn". `calls` has the requests so far, and `settings` is for
 * `Server.start`. While `isDown` is set, it answers 500.
 */
export async function startHook(t) {
  const hook = { calls: [], isDown: false };
  const listener = createServer(async (request, response) => {
    const call = await json(request);
    hook.calls.push(call);
    response.writeHead(hook.isDown ? 500 : 200, { "content-type": "application/json" });
    response.end(JSON.stringify(verdict(call.data)));
  }).listen(0, "127.0.0.1");
  t.after(() => listener.close().closeAllConnections());
  await once(listener, "listening");
  hook.settings = {
    BEFORE_WRITE__URL: `http://127.0.0.1:${listener.address().port}/`,
    BEFORE_WRITE__SECRET: `whsec_${randomBytes(24).toString("base64")}`,
    // The longest allowed, for a busy machine.
    BEFORE_WRITE__TIMEOUT_SECONDS: "10",
  };
  return hook;
}

function verdict(data) {
  if (data.emoji === "👎") return { allow: false, detail: "Be kind" };
  const field = data.text === undefined ? "name" : "text";
  const words = data[field] ?? "";
  if (/\d{7}/.test(words)) return { allow: false, detail: REFUSAL };
  if (!words.includes("darn")) return { allow: true };
  return { allow: true, replace: { [field]: words.replaceAll("darn", "****") } };
}
