// Pictures and sounds in the web chat.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { DESKTOP, inspect, PHONE } from "./support/browser.js";
import { button, signIn } from "./support/chat.js";
import { animatedGif, drawPicture, LATITUDE, silence, withLocation } from "./support/media.js";
import { Server } from "./support/server.js";
import { eventually } from "./support/waiting.js";

/** Bo's page, and a way for Ann to send it a file. `prepare` gets the upload before the page hears of it. */
async function start(t, screen) {
  const server = await Server.start(t);
  const [ann, bo] = [await server.user("ann"), await server.user("bo")];
  await server.system.createConversation({ kind: "group", id: "chat", name: "Chat", owner: "ann", members: ["bo"] });
  const page = await signIn(t, server, bo, "chat", screen);
  const send = async (name, blob, prepare) => {
    const file = await ann.uploadFile("chat", blob, name);
    await prepare?.({ ...file, full: pathOf(ann.fileUrl(file)), thumbnail: pathOf(ann.thumbnailUrl(file)) });
    await ann.sendMessage("chat", { attachments: [{ id: file.id }] });
    return file;
  };
  return { ann, page, send };
}

/** Matches a signed URL, however often it has been signed. */
function pathOf(signed) {
  const unsigned = (text) => text.replace(/(expires|signature)=[^&]*/g, "");
  return (url) => signed !== undefined && unsigned(url.href) === unsigned(signed);
}

const loads = (image, width) =>
  eventually(async () => assert.equal(await image.evaluate((image) => image.naturalWidth), width));

for (const [name, screen] of Object.entries({ desktop: DESKTOP, phone: PHONE })) {
  test(`a thumbnail has its box before it loads, whatever its shape, on a ${name}`, async (t) => {
    const { page, send } = await start(t, screen);
    for (const [width, height, ratio, thumbnailWidth] of [
      [1280, 960, 4 / 3, 640],
      [960, 1280, 3 / 4, 480],
      [6400, 20, 272 / 48, 640],
      [20, 6400, 48 / 320, 2],
      [100, 60, 5 / 3, 100],
      [8, 8, 1, 8],
    ]) {
      let release;
      const released = new Promise((resolve) => {
        release = resolve;
      });
      const alt = `${width}x${height}.png`;
      await send(alt, await drawPicture(page, width, height), ({ thumbnail }) =>
        page.route(thumbnail, (route) => released.then(() => route.continue())),
      );
      const image = page.getByAltText(alt, { exact: true });
      const measure = () =>
        image.evaluate((image) => [image, image.closest("article")].map((one) => [one.offsetWidth, one.offsetHeight]));
      const before = await measure();
      await loads(image, 0);
      release();
      await loads(image, thumbnailWidth);
      assert.deepEqual(await measure(), before, alt);

      const box = await image.boundingBox();
      assert(Math.abs(box.width / box.height / ratio - 1) < 0.02, `${alt} is ${box.width} by ${box.height}`);
      assert(box.x >= 0 && box.x + box.width <= screen.viewport.width, `${alt} leaves the screen`);
      assert(box.width <= Math.max(width, 48), `${alt} is enlarged`);
    }
    await inspect(page, `chat-pictures-${name}`);
  });
}

test("a thumbnail opens the full picture, whatever type it was uploaded as", async (t) => {
  const { page, send } = await start(t);
  const picture = await drawPicture(page, 1280, 960, "image/jpeg");
  for (const [name, blob] of Object.entries({ typed: picture, untyped: new Blob([picture]) })) {
    const file = await send(name, blob);
    assert.deepEqual([file.width, file.height], [1280, 960]);
    await loads(page.getByAltText(name, { exact: true }), 640);
    await button(page, name).click();
    await loads(page.getByRole("dialog").getByRole("img"), 1280);
    await page.keyboard.press("Escape");
  }
});

test("a full picture closes when its message is recalled or expires", async (t) => {
  const { ann, page, send } = await start(t);
  await page.clock.install();
  await page.reload();
  const picture = await drawPicture(page, 1280, 960);
  const recall = async () => ann.recallMessage("chat", (await ann.getConversation("chat")).last_message.seq);
  await ann.updateConversation("chat", { message_ttl_seconds: 3600 });
  for (const [name, end] of Object.entries({ recalled: recall, expired: () => page.clock.fastForward(3_601_000) })) {
    await send(name, picture);
    await button(page, name).click();
    await loads(page.getByRole("dialog").getByRole("img"), 1280);
    if (name === "recalled") await inspect(page, "chat-viewer");
    await end();
    await page.getByRole("dialog").waitFor({ state: "detached" });
  }
});

test("a sound whose URL has expired is played on from where it was, and saved, time after time", async (t) => {
  const { page, send } = await start(t);
  const sound = silence("audio/wav", 600);
  const bytes = Buffer.from(await sound.arrayBuffer());
  // Each URL is told apart by a number, gives only small parts, and is refused once a later one is due.
  let [issued, valid] = [0, 0];
  await page.route(/\/v1\/files\/\w+$/, async (route) => {
    const file = await (await route.fetch()).json();
    await route.fulfill({ json: { ...file, url: `${file.url}&turn=${++issued}` } });
  });
  await page.route(/\/content\?/, (route) => {
    if (Number(new URL(route.request().url()).searchParams.get("turn")) < valid) return route.fulfill({ status: 401 });
    const range = /\d+/.exec(route.request().headers().range ?? "");
    if (!range) return route.continue();
    const [start, end] = [Number(range[0]), Math.min(Number(range[0]) + 100_000, bytes.length)];
    const headers = { "accept-ranges": "bytes", "content-range": `bytes ${start}-${end - 1}/${bytes.length}` };
    return route.fulfill({ status: 206, contentType: "audio/wav", headers, body: bytes.subarray(start, end) });
  });
  await send("talk.wav", sound);
  const player = page.locator("article audio");
  await eventually(() => player.evaluate(({ duration }) => duration === 600));
  for (const second of [300, 500]) {
    valid = issued + 1;
    await player.evaluate(
      (player, currentTime) =>
        void Object.assign(player, { muted: true, currentTime })
          .play()
          .catch(() => {}),
      second,
    );
    await eventually(() =>
      player.evaluate(({ currentTime, paused }, second) => currentTime > second && !paused, second),
    );
  }
  valid = issued + 1;
  const [download] = await Promise.all([page.waitForEvent("download"), button(page, "Download talk.wav").click()]);
  assert.deepEqual(readFileSync(await download.path()), bytes);
});

test("a picture loses its location, unless it is uploaded as the original", async (t) => {
  const { ann, page } = await start(t);
  const photo = withLocation(await drawPicture(page, 100, 60, "image/jpeg"));
  const hasLocation = async (options) => {
    const answer = await ann.downloadFile(await ann.uploadFile("chat", photo, "photo.jpg", options));
    return Buffer.from(await answer.arrayBuffer()).includes(LATITUDE);
  };
  assert.equal(await hasLocation(), false);
  assert.equal(await hasLocation({ original: true }), true);
});

test("an animated GIF moves", async (t) => {
  const { page, send } = await start(t);
  assert((await send("blink.gif", animatedGif())).thumbnail_url);
  const image = page.getByAltText("blink.gif");
  await loads(image, 1);
  assert.match(await image.getAttribute("src"), /\/content\?/);
  const shown = Buffer.from(await (await fetch(await image.getAttribute("src"))).arrayBuffer());
  assert.deepEqual(shown, Buffer.from(await animatedGif().arrayBuffer()));
});

test("an expired thumbnail is renewed, and a missing one gives way to the full picture", async (t) => {
  const { page, send } = await start(t);
  const picture = await drawPicture(page, 1280, 960);
  const asked = [];
  page.on("request", (request) => asked.push(new URL(request.url()).pathname));
  const renewals = ({ id }) => asked.filter((path) => path === `/v1/files/${id}`).length;

  const expired = await send("expired.png", picture, ({ thumbnail }) =>
    page.route(thumbnail, (route) => route.fulfill({ status: 401 }), { times: 1 }),
  );
  await loads(page.getByAltText("expired.png"), 640);
  const missing = await send("missing.png", picture, ({ thumbnail }) =>
    page.route(thumbnail, (route) => route.fulfill({ status: 404 })),
  );
  await loads(page.getByAltText("missing.png"), 1280);
  assert.deepEqual([expired, missing].map(renewals), [1, 1]);
});

test("a picture that cannot be shown is offered as a file", async (t) => {
  const { page, send } = await start(t);
  for (const [name, type] of Object.entries({ "damaged.png": "image/png", "phone.heic": "image/heic" })) {
    assert.equal((await send(name, new Blob([name], { type }))).thumbnail_url, undefined);
    const [download] = await Promise.all([page.waitForEvent("download"), button(page, `Download ${name}`).click()]);
    assert.equal(readFileSync(await download.path(), "utf8"), name);
  }
  await send("lost.png", await drawPicture(page, 100, 60), async ({ full, thumbnail }) => {
    for (const url of [full, thumbnail]) await page.route(url, (route) => route.fulfill({ status: 503 }));
  });
  await button(page, "Download lost.png").waitFor();
  assert.equal(await page.locator("article img").count(), 0);
});

test("any sound or video gets a player, but a playlist or what cannot be played is a file", async (t) => {
  const { page, send } = await start(t);
  for (const [tag, type] of Object.entries({ audio: "audio/x-m4a", video: "video/x-matroska" })) {
    await send(tag, silence(type));
    const player = page.locator(`article ${tag}`);
    await player.evaluate((player) => Object.assign(player, { muted: true }).play());
    await eventually(() => player.evaluate((player) => player.ended));
  }
  await send("list.m3u", silence("audio/x-mpegurl"));
  await send("noise.amr", new Blob(["no sound"], { type: "audio/amr" }));
  for (const name of ["audio", "video", "list.m3u", "noise.amr"])
    await button(page, `Download ${name}`)
      .getByText(/^\d+ B$/)
      .waitFor();
  await eventually(async () => (await page.locator("article :is(audio, video)").count()) === 2);
  await inspect(page, "chat-players");
});
