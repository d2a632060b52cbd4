// A page on another origin that embeds `<tidings-chat>`.

import { once } from "node:events";
import { createServer } from "node:http";
import { DESKTOP, openPage } from "./browser.js";

/** Serves `body` with the strictest policy that the docs allow, but for the page's own styles. */
export async function openHost(t, server, body, options = DESKTOP) {
  const policy = [
    `default-src 'none'; style-src 'unsafe-inline'; script-src ${server.url}; media-src ${server.url}`,
    `connect-src ${server.url} ${server.url.replace("http", "ws")}; img-src ${server.url} blob:`,
    "require-trusted-types-for 'script'",
  ].join("; ");
  const host = createServer((_, answer) => {
    answer.writeHead(200, { "content-type": "text/html; charset=utf-8", "content-security-policy": policy });
    answer.end(
      `<!doctype html><html lang="en"><meta name="viewport" content="width=device-width"><title>Host</title>${body}`,
    );
  }).listen(0, "127.0.0.1");
  await once(host, "listening");
  t.after(() => host.close().closeAllConnections());
  return openPage(t, `http://127.0.0.1:${host.address().port}/shop?item=1#reviews`, options, [server.url]);
}

export const scriptTag = (server) => `<script type="module" src="${server.url}/sdk/element.js"></script>`;

/** Sets properties of the element. */
export const set = (chat, properties) =>
  chat.evaluate((element, given) => void Object.assign(element, given), properties);

export const texts = (chat) => chat.locator(".main article .text").allTextContents();
