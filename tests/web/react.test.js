// The hooks, in the example app and on their own, with React's development build.

import assert from "node:assert/strict";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createServer } from "node:http";
import { join } from "node:path";
import { Readable } from "node:stream";
import { test } from "node:test";
import { build } from "esbuild";
import { createElement } from "react";
import { renderToString } from "react-dom/server";
import * as hooks from "../../static/sdk/react.js";
import { inspect, openPage, setHidden } from "./support/browser.js";
import { range, startClient } from "./support/client.js";
import { ROOT, Server } from "./support/server.js";
import { eventually } from "./support/waiting.js";

const EXAMPLE = join(ROOT, "examples/react");

/** Bundles a script into the example's page, and opens that on an origin of its own. A warning of React's fails the test. */
async function openApp(t, server, input) {
  const { outputFiles } = await build({ ...input, bundle: true, jsx: "automatic", write: false });
  const files = {
    "/": ["text/html", readFileSync(join(EXAMPLE, "index.html"))],
    "/style.css": ["text/css", readFileSync(join(EXAMPLE, "style.css"))],
    "/main.js": ["text/javascript", outputFiles[0].text],
  };
  const site = createServer(({ url }, response) => {
    const [type = "text/plain", body] = files[url] ?? [];
    response.setHeader("content-type", type).end(body);
  }).listen(0, "127.0.0.1");
  t.after(() => site.close().closeAllConnections());
  await once(site, "listening");
  const page = await openPage(t, `http://127.0.0.1:${site.address().port}`, undefined, [server.url]);
  const [warnings, sockets] = [[], []];
  page.on(
    "console",
    (line) =>
      line.type() === "error" && !/net::|Failed to load|WebSocket/.test(line.text()) && warnings.push(line.text()),
  );
  page.on("websocket", (socket) => sockets.push(socket));
  t.after(() => assert.deepEqual(warnings, []));
  return { page, sockets };
}

async function withTeam(t) {
  const server = await Server.start(t, { LIMITS__RATE: "false" });
  const [ann, bo] = [await server.user("ann", "Ann"), await server.user("bo", "Bo")];
  await server.system.createConversation({ kind: "group", id: "team", name: "Team", owner: "ann", members: ["bo"] });
  return { server, ann, bo };
}

test("the example app chats through a kill, and changes its user", async (t) => {
  const { server, ann, bo } = await withTeam(t);
  await Promise.all(range(1, 52).map(() => bo.sendMessage("team", { text: "old" })));
  const { page, sockets } = await openApp(t, server, { entryPoints: [join(EXAMPLE, "main.tsx")] });
  const button = (name, scope = page) => scope.getByRole("button", { name, exact: true });
  const row = (text) => page.getByRole("listitem").filter({ hasText: text });
  const enter = (label, text) =>
    page
      .getByLabel(label)
      .fill(text)
      .then(() => page.keyboard.press("Enter"));
  await page.getByLabel("Server").fill(server.url);
  await enter("Token", ann.token);
  await button("Team (52)").click();
  await button("Team").waitFor();
  assert.equal(await row("old").count(), 50);
  await button("Older").click();
  await row("old").nth(51).waitFor();
  assert.equal(sockets.length, 1, "StrictMode connects once");

  await setHidden(page, true);
  const other = startClient(t, server.url, bo.token);
  await other.ready;
  await other.send("team", "<b>unseen</b>");
  other.signal("team", "typing");
  await page.getByText("Bo is typing").waitFor();
  await row("<b>unseen</b>").getByRole("button").click();
  await row("unseen").getByRole("button", { name: "👍 1", pressed: true }).waitFor();
  await button("Team (1)").waitFor();
  await setHidden(page, false);
  await eventually(async () => (await ann.getUnread()).messages === 0);
  const list = page.getByRole("log");
  const scrollTo = (top) =>
    list.evaluate((list, top) => new Promise((onscroll) => Object.assign(list, { onscroll, scrollTop: top })), top);
  await scrollTo(-500);
  await other.send("team", "below the fold");
  await button("Team (1)").waitFor();
  await other.send("team", "and another");
  await button("Team (2)").waitFor();
  await scrollTo(0);
  await button("Team").waitFor();
  await other.close();

  const model = new Readable({ objectMode: true, read() {} });
  const reply = bo.streamMessage("team", model, { keepAliveMs: 100 });
  model.push("Once");
  await row("Once").getByText("writing…").waitFor();
  model.push(" upon");
  await button("Stop", row("Once upon")).click();
  await row("Once upon").getByText("stopped").waitFor();
  assert.deepEqual([(await reply).text, await button("Stop").count()], ["Once upon", 0]);

  await server.kill();
  await enter("Message", "still there?");
  await row("still there?").getByText("Sending").waitFor();
  await server.launch();
  await row("still there?").getByText("Ann").waitFor();
  await page.getByRole("status").getByText("online").waitFor();
  assert.equal(await row("still there?").getByText("Read").count(), 0);
  await bo.markRead("team", (await bo.getConversation("team")).last_seq);
  await row("still there?").getByText("Read").waitFor();

  await ann.updateConversation("team", { posting: "nobody" });
  await enter("Message", "too late");
  await row("too late").getByText("Not sent").waitFor();
  await inspect(page, "react-example");
  await enter("Message", "never mind");
  await button("Discard", row("never mind")).click();
  await row("never mind").waitFor({ state: "detached" });
  await ann.updateConversation("team", { posting: "members" });
  await button("Try again").click();
  await row("too late").getByText("Ann").waitFor();

  await page.evaluate(() => {
    window.setItem = Storage.prototype.setItem;
    Storage.prototype.setItem = () => {
      throw new Error("full");
    };
  });
  await enter("Message", "not queued");
  await page.getByRole("alert").waitFor();
  assert.equal(await page.getByLabel("Message", { exact: true }).inputValue(), "not queued");
  await page.evaluate(() => Object.assign(Storage.prototype, { setItem }) && undefined);

  await server.system.createConversation({ kind: "group", name: "Others", members: ["cy"] });
  await enter("Token", server.token("cy"));
  await button("Others").waitFor();
  assert.equal(await page.getByText(/Team|too late/).count(), 0);
  await eventually(() => sockets.filter((socket) => !socket.isClosed()).length === 1);
});

const PROBE = `
import { StrictMode } from "react";
import { hydrateRoot } from "react-dom/client";
import { renderToString } from "react-dom/server";
import * as t from "tidings-client/react";
import { App } from "./manual";
window.renders = [];
function Probe({ user }) {
  window.store = t.useStore();
  const titles = t.useInbox().conversations.map(({ title }) => title);
  window.renders.push(user + ": " + titles);
  window.all = {
    conversation: t.useConversation("team").conversation?.title,
    message: t.useMessage("team", 2).message?.text,
    pins: t.usePins("team").messages.length,
    search: t.useSearch("hel").messages.length,
    members: t.useMembers("team").members.length,
    online: t.usePresence("ann")?.online,
    blocks: t.useBlocks().users,
    features: t.useFeatures().features?.search,
    contacts: t.useContacts().contacts.map(({ user }) => user),
    directory: t.useDirectory("team").conversations.map(({ id }) => id),
    invite: t.useInvite(t.useInvites("team").invites[0]?.code).invite?.conversation.name,
    bans: t.useBans("team").bans.map(({ user }) => user),
    reports: t.useReports({ conversation_id: "team" }).reports.map(({ reason }) => reason),
    unsent: t.useUnsent().length,
    uploads: (window.uploads = t.useUploads("team")).uploads.map(({ attachment }) => attachment?.name),
  };
  return <output>{t.useConnection().state} {titles}</output>;
}
const tree = ({ url, user, token, asText }) => (
  <StrictMode>
    <t.TidingsProvider url={url} user={user} token={asText ? token : () => token} onSent={() => (window.sentAs = token)}>
      <Probe user={user} />
    </t.TidingsProvider>
  </StrictMode>
);
const element = document.getElementById("root");
let root;
window.show = (props) => {
  if (root) return root.render(props.isManual ? <App {...props} /> : tree(props));
  element.innerHTML = renderToString(tree(props));
  root = hydrateRoot(element, tree(props));
};
`;

test("the provider hydrates, follows its props, and never shows one user's data to the next", async (t) => {
  const { server, ann, bo } = await withTeam(t);
  await server.system.createConversation({ kind: "group", name: "Others", members: ["cy"] });
  await ann.pinMessage("team", (await bo.sendMessage("team", { text: "hello" })).seq);
  await server.user("dee");
  await ann.blockUser("dee");
  await ann.updateConversation("team", { join: "open" });
  await Promise.all([ann.addContact("bo"), ann.createInvite("team"), ann.banMember("team", "dee")]);
  await ann.reportMessage("team", 2, { reason: "rude" });
  await eventually(async () => (await ann.search({ q: "hel" })).items.length === 1);
  const manual = readFileSync(join(ROOT, "docs/react.md"), "utf8").match(/```jsx\n(.*?)\n```/s)[1];
  const contents = PROBE.replace('import { App } from "./manual";', manual);
  const { page, sockets } = await openApp(t, server, { stdin: { contents, loader: "jsx", resolveDir: EXAMPLE } });
  const show = (props) => page.evaluate((props) => window.show(props), { url: server.url, ...props });
  const shows = (text) => page.getByText(text, { exact: true }).waitFor();

  await show({ user: "ann", token: ann.token });
  await shows("online Team");
  await page.evaluate(() => window.uploads.add(new File(["notes"], "notes.txt")));
  const all = {
    conversation: "Team",
    message: "hello",
    pins: 1,
    search: 1,
    members: 2,
    online: true,
    blocks: ["dee"],
    features: true,
    contacts: ["bo"],
    directory: ["team"],
    invite: "Team",
    bans: ["dee"],
    reports: ["rude"],
    unsent: 0,
    uploads: ["notes.txt"],
  };
  await eventually(async () => assert.deepEqual(await page.evaluate(() => window.all), all));

  const renewed = server.token("ann", "--ttl", "999");
  await show({ user: "ann", token: renewed });
  await page.evaluate(() => window.store.send("team", "with new props"));
  await page.waitForFunction((token) => window.sentAs === token, renewed);
  assert.equal(sockets.length, 1);

  await show({ user: "cy", token: server.token("cy") });
  await shows("online Others");
  await show({ user: null });
  await shows("connecting");
  await eventually(() => sockets.every((socket) => socket.isClosed()));
  const renders = new Set(await page.evaluate(() => window.renders));
  assert.deepEqual([...renders], ["ann: ", "ann: Team", "cy: ", "cy: Others", "null: "]);

  await show({ token: bo.token, asText: true });
  await shows("online Team");
  await page.evaluate(() => window.store.send("nowhere", "refused"));
  const refused = () => page.evaluate(() => window.store.unsent.getSnapshot().filter(({ error }) => error).length);
  await eventually(async () => (await refused()) === 1);
  await server.system.revokeTokens("bo");
  await shows("closed Team");
  await show({ token: (await server.system.issueToken("bo")).token, asText: true });
  await shows("online Team");
  assert.equal(await refused(), 1, "a new token loses no refused message");
  await show({ token: server.token("cy"), asText: true });
  await shows("online Others");
  assert.equal(await refused(), 0);

  await show({ token: ann.token, isManual: true });
  await shows("hello");
  await page.getByRole("button", { name: "Say hello" }).click();
  await shows("Hello");
  await shows("Team (0)");
});

test("on a server the hooks give empty snapshots and connect nothing, and misuse is named", (t) => {
  const fetch = t.mock.method(globalThis, "fetch");
  const Inbox = () =>
    JSON.stringify([hooks.useInbox().conversations, hooks.useMessages("team").isLoaded, hooks.useStore()]);
  const render = (props) =>
    renderToString(createElement(hooks.TidingsProvider, { url: "http://127.0.0.1:1", ...props }, createElement(Inbox)));
  const token = t.mock.fn();
  assert.equal(render({ token, user: "ann" }), "[[],false,null]");
  assert.deepEqual([token.mock.callCount(), fetch.mock.callCount()], [0, 0]);
  assert.throws(() => render({ token }), /needs `user`/);
  assert.throws(() => renderToString(createElement(Inbox)), /needs a TidingsProvider/);
});
