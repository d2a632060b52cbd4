// Real Chromium: the one that CHROMIUM names, or else the one on the PATH.

import assert from "node:assert/strict";
import { existsSync, mkdirSync } from "node:fs";
import { delimiter, join } from "node:path";
import { after } from "node:test";
import axe from "axe-core";
import { chromium } from "playwright-core";

export const DESKTOP = { viewport: { width: 1280, height: 800 } };
export const PHONE = { viewport: { width: 390, height: 780 }, isMobile: true, hasTouch: true };

/** Firefox reports these as errors of the page. */
const LOST_SOCKET = /^(Firefox can.t establish a connection|The connection to ws)/;

let launched;
after(async () => (await launched)?.close());

function launchOptions() {
  const candidates = process.env.PATH.split(delimiter).map((folder) => join(folder, "chromium"));
  const executablePath = process.env.CHROMIUM ?? candidates.find(existsSync);
  assert(executablePath, "these tests need Chromium: put it on the PATH, or name it in CHROMIUM");
  return { executablePath, args: ["--disable-quic"] };
}

/** For `openPage`'s `browser`. An ordinary context is a private window, from which no app can be installed. */
export const PERSISTENT = {
  newContext: (options) => chromium.launchPersistentContext("", { ...launchOptions(), ...options }),
};

/**
 * A page in a profile of its own. The test fails if any tab of it throws, breaks its content security policy,
 * opens an alert or asks another origin for anything. A `browser` among the options takes Chromium's place.
 */
export async function openPage(t, url, { browser, ...options } = DESKTOP, otherOrigins = []) {
  if (!browser) launched ??= chromium.launch(launchOptions());
  const context = await (browser ?? (await launched)).newContext({ locale: "en-GB", timezoneId: "UTC", ...options });
  const faults = [];
  context.on("weberror", (fault) => LOST_SOCKET.test(fault.error().message) || faults.push(fault.error().stack));
  context.on("dialog", (dialog) => faults.push(`a dialog: ${dialog.message()}`) && dialog.dismiss());
  context.on("console", (line) => /Content Security Policy|Trusted/.test(line.text()) && faults.push(line.text()));
  context.on(
    "request",
    (request) =>
      [new URL(url).origin, ...otherOrigins].includes(new URL(request.url()).origin) || faults.push(request.url()),
  );
  t.after(async () => {
    await context.close();
    assert.deepEqual(faults, []);
  });
  const page = await context.newPage();
  await page.goto(url);
  return page;
}

/**
 * Checks that the screen fits its width and passes axe's rules, and that the chat's controls suit a finger.
 * With SCREENSHOTS set, saves it in that folder.
 */
export async function inspect(page, name) {
  const folder = process.env.SCREENSHOTS;
  if (folder) {
    mkdirSync(folder, { recursive: true });
    await page.screenshot({ path: join(folder, `${name}.png`), fullPage: true, animations: "disabled" });
  }
  const width = await page.evaluate(() => document.documentElement.scrollWidth);
  assert(width <= page.viewportSize().width, `${name} is ${width} pixels wide`);
  if (/^(chat|element)-/.test(name)) assert.deepEqual(await smallTargets(page), [], name);
  if (!(await page.evaluate(() => "axe" in window))) await page.evaluate(axe.source);
  const rules = { runOnly: ["wcag2a", "wcag2aa"], resultTypes: ["violations"], preload: false };
  const { violations } = await page.evaluate((rules) => window.axe.run(rules), rules);
  assert.deepEqual(
    violations.flatMap(({ id, nodes }) => nodes.map((node) => `${name}: ${id}: ${node.html}`)),
    [],
  );
}

/**
 * Inspects a desktop page as a phone shows it. With SCREENSHOTS set, it also inspects it as it is, since that doubles
 * the time.
 */
export async function inspectAsPhone(page, name) {
  if (process.env.SCREENSHOTS) await inspect(page, `${name}-desktop`);
  const session = await page.context().newCDPSession(page);
  await session.send("Emulation.setTouchEmulationEnabled", { enabled: true });
  await page.setViewportSize(PHONE.viewport);
  assert(await page.evaluate(() => matchMedia("(pointer: coarse)").matches));
  await inspect(page, `${name}-phone`);
  await session.send("Emulation.setTouchEmulationEnabled", { enabled: false });
  await page.setViewportSize(DESKTOP.viewport);
}

/** On a touch screen, the controls that are under 44 pixels a side. */
function smallTargets(page) {
  return page
    .locator("button, select, textarea, input:not([type=checkbox]), a:not(.text a)")
    .evaluateAll((controls) => {
      const isSmall = ({ offsetWidth, offsetHeight }) => offsetWidth > 0 && Math.min(offsetWidth, offsetHeight) < 44;
      return matchMedia("(pointer: coarse)").matches ? controls.filter(isSmall).map(({ outerHTML }) => outerHTML) : [];
    });
}

/** Chromium without a screen never hides a tab by itself. */
export function setHidden(page, value) {
  return page.evaluate((value) => {
    Object.defineProperty(document, "hidden", { value, configurable: true });
    document.dispatchEvent(new Event("visibilitychange"));
  }, value);
}
