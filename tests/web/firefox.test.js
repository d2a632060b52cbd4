// The chat's main test in real Firefox: the one that FIREFOX names, or else the one on the PATH.

import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";
import { test } from "node:test";
// Later versions of Playwright send `emulation.setMediaFeaturesOverride`, which Firefox ESR 153 does not know.
import { firefox } from "playwright-for-firefox";
import { DESKTOP } from "./support/browser.js";
import { Gate } from "./support/gate.js";
import { chatThroughAKill } from "./support/through-a-kill.js";

const candidates = process.env.PATH.split(delimiter).flatMap((folder) =>
  ["firefox-esr", "firefox"].map((name) => join(folder, name)),
);
const executablePath = process.env.FIREFOX ?? candidates.find(existsSync);
const skip = !executablePath && "this test needs Firefox: put it on the PATH, or name it in FIREFOX";

/** Firefox's own traffic that Playwright's profile leaves on. */
const QUIET = {
  "app.normandy.enabled": false,
  "browser.region.network.url": "",
  "browser.topsites.contile.enabled": false,
  "dom.push.connection.enabled": false,
  "extensions.blocklist.enabled": false,
  "extensions.systemAddon.update.enabled": false,
  "network.captive-portal-service.enabled": false,
  "network.dns.disablePrefetch": true,
  "network.trr.mode": 5,
  "services.settings.server": "data:,#remote-settings-dummy/v1",
};

/** Whatever else is not for loopback goes to a proxy that drops it. */
function proxiedTo(gate) {
  const port = Number(new URL(gate.url).port);
  return {
    "network.proxy.type": 1,
    "network.proxy.failover_direct": false,
    "network.proxy.allow_bypass": false,
    "network.proxy.http": "127.0.0.1",
    "network.proxy.http_port": port,
    "network.proxy.ssl": "127.0.0.1",
    "network.proxy.ssl_port": port,
  };
}

test("in Firefox", { skip }, async (t) => {
  const browser = await firefox.launch({
    // This channel drives a stock Firefox over WebDriver BiDi.
    channel: "moz-firefox",
    executablePath,
    firefoxUserPrefs: { ...QUIET, ...proxiedTo(await Gate.open(t)) },
    // Without it, a release build ignores `services.settings.server`.
    env: { ...process.env, MOZ_REMOTE_SETTINGS_DEVTOOLS: "1" },
  });
  t.after(() => browser.close());
  await t.test("two people chat through a kill, and end with the same transcript", (t) =>
    chatThroughAKill(t, { ...DESKTOP, browser }),
  );
});
