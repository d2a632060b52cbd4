// The directory, invites, contacts and forwarding in the web chat and the element.

import assert from "node:assert/strict";
import { test } from "node:test";
import { DESKTOP, inspectAsPhone, openPage } from "./support/browser.js";
import { act, box, button, choose, confirm, row, signIn } from "./support/chat.js";
import { openHost, scriptTag, set } from "./support/element.js";
import { Server } from "./support/server.js";
import { eventually } from "./support/waiting.js";

const DESCRIPTION = "Walks <img src=x> every weekend.\nAll welcome.";
const PICTURE = "https://example.com/boots.png";

test("people find conversations and each other", async (t) => {
  const settings = { ACCOUNTS__ENABLED: "true", USERS_MAY__MESSAGE_STRANGERS: "false", USERS_MAY__REACT: "false" };
  const server = await Server.start(t, { LIMITS__RATE: "false", ...settings });
  const [ann, bo] = [await server.user("ann", "Ann"), await server.user("bo", "Bo")];
  await server.system.createConversation({ kind: "group", id: "hike", name: "Hikers", owner: "ann", members: ["bo"] });
  await server.system.createConversation({ kind: "group", id: "club", name: "Book club", owner: "ann" });
  await server.system.createConversation({ kind: "channel", id: "news", name: "News", owner: "bo", join: "open" });
  const permissions = ["clipboard-read", "clipboard-write"];
  const page = await signIn(t, server, ann, "club", { ...DESKTOP, permissions });
  const heading = (screen, name) => screen.getByRole("heading", { name, level: 2, exact: true });
  const group = (screen, name) => screen.getByRole("group", { name, exact: true });
  let guest;
  let link;

  await t.test("an invite link leads through registration to its preview", async () => {
    await button(page, "Details").click();
    await button(page, "Invites").click();
    await button(page, "New invite").click();
    await page.getByLabel("Number of uses").selectOption("5");
    await confirm(page, "Create");
    await button(page, "Copy").click();
    await page.getByText("Copied.").waitFor();
    link = await page.evaluate(() => navigator.clipboard.readText());
    const [{ code }] = (await ann.listInvites("club")).items;
    assert.equal(link, `${server.url}/#invite=${code}`);

    guest = await openPage(t, link);
    await guest.getByText("The invite opens once you are signed in.").waitFor();
    await button(guest, "Create an account").click();
    await guest.getByLabel("Username").fill("Dee");
    await guest.getByLabel("Password").fill("long enough");
    await button(guest, "Create account").click();
    await guest.getByText("Group, 1 member").waitFor();
    await inspectAsPhone(guest, "chat-invite");
    await button(guest, "Join").click();
    await heading(guest, "Book club").waitFor();
    assert(!guest.url().includes(code));
    await page.getByText("Used 1 of 5 times.").waitFor();
    await inspectAsPhone(page, "chat-invites");
  });

  await t.test("a link that is withdrawn says so, also under an open preview", async () => {
    await guest.goto(link);
    await guest.getByText("You are a member already.").waitFor();
    await button(page, "Withdraw").click();
    await confirm(page, "Withdraw");
    await page.getByText("No invites").waitFor();
    await guest.reload();
    await guest.getByText("This invite does not work").waitFor();

    const { code } = await ann.createInvite("hike");
    await guest.goto(`${server.url}/#invite=${code}`);
    await button(guest, "Join").waitFor();
    await ann.withdrawInvite("hike", code);
    await button(guest, "Join").click();
    await guest.getByText("This invite does not work").waitFor();
    for (const nonsense of ["..", "a/b c", "x".repeat(2000)]) {
      await guest.goto(`${server.url}/#page=contacts`);
      await heading(guest, "Contacts").waitFor();
      await guest.goto(`${server.url}/#invite=${nonsense}`);
      await guest.getByText("This invite does not work").waitFor();
    }
  });

  await t.test("an admin opens a group, and others find and join it unless they are banned", async () => {
    await page.getByRole("link", { name: /Hikers/ }).click();
    await button(page, "Details").click();
    await button(page, "Settings").click();
    await page.getByLabel("Description").fill("x".repeat(5000));
    await confirm(page, "Save");
    await page.getByText("This description has 4.9 KiB, and the limit is 4 KiB.").waitFor();
    await page.getByLabel("Description").fill(DESCRIPTION);
    await page.getByLabel("Address of a picture").fill(PICTURE);
    await page.getByLabel("Who can join").selectOption("open");
    await inspectAsPhone(page, "chat-settings");
    await confirm(page, "Save");
    await page.getByText("Anyone can find and join it.").waitFor();
    const { description, avatar_url } = await ann.getConversation("hike");
    assert.deepEqual([description, avatar_url], [DESCRIPTION, PICTURE]);
    await inspectAsPhone(page, "chat-open-details");

    const { id: dee } = await server.system.findUser("Dee");
    await bo.banMember("news", dee);
    await button(guest, "Browse").click();
    await group(guest, "Hikers").getByText("<img src=x>").waitFor();
    await inspectAsPhone(guest, "chat-directory");
    await button(group(guest, "News"), "Join").click();
    await guest.getByText("You are banned from this conversation.").waitFor();
    await guest.getByLabel("Name or topic").fill("weekend");
    await group(guest, "News").waitFor({ state: "detached" });
    await button(guest, "Join").click();
    await heading(guest, "Hikers").waitFor();
    await page.getByText(/Dee. joined/).waitFor();
  });

  await t.test("only contacts can be written to, and a request is declined, accepted and ended", async () => {
    await button(page, "Options for Dee").click();
    assert.equal(await page.getByRole("menuitem", { name: "Send a direct message" }).count(), 0);
    await choose(page, "Ask to be a contact");
    await button(guest, "Contacts (1)").click();
    await button(guest, "Options for Ann").click();
    await choose(guest, "Decline");
    await guest.getByText("No contacts").waitFor();

    await button(guest, "Add a contact").click();
    await guest.getByLabel("People", { exact: true }).fill("ann");
    await confirm(guest, "Ask");
    await button(group(guest, "Ann"), "Withdraw").waitFor();
    await button(page, "New conversation").click();
    await page.getByText("You can choose only among your contacts.").waitFor();
    await page.keyboard.press("Escape");
    await bo.addContact("ann");
    await button(page, "Contacts (2)").click();
    await button(group(page, "Dee"), "Accept").click();
    await button(group(page, "Dee"), "Message").waitFor();
    await inspectAsPhone(page, "chat-contacts");
    await button(page, "New conversation").click();
    await eventually(async () => assert.deepEqual(await page.locator(".offered .title").allTextContents(), ["Dee"]));
    await page.keyboard.press("Escape");
    await button(group(page, "Dee"), "Message").click();
    await heading(page, "Dee").waitFor();

    await button(guest, "Options for Ann").click();
    await choose(guest, "Remove from contacts");
    await confirm(guest, "Remove");
    await guest.getByText("No contacts").waitFor();
  });

  await t.test("a forward names its first author, keeps its file, and cannot be edited", async () => {
    const { id } = await bo.uploadFile("hike", new Blob(["<gpx/>"]), "route.gpx");
    const { seq } = await bo.sendMessage("hike", { text: "The ridge on Saturday", attachments: [{ id }] });
    await page.getByRole("link", { name: /Hikers/ }).click();
    await act(page, "The ridge", "Forward");
    await confirm(page, "Forward");
    await page.getByText("Choose a conversation first.").waitFor();
    await button(page.getByRole("dialog"), "Book club").click();
    await inspectAsPhone(page, "chat-forward");
    await confirm(page, "Forward");
    await heading(page, "Book club").waitFor();
    await page.getByText(/Forwarded from .Bo/).waitFor();
    await bo.recallMessage("hike", seq);
    await button(row(page, "The ridge"), "Download route.gpx").waitFor();
    await row(page, "The ridge").press("Enter");
    const offered = await page.getByRole("menuitem").allTextContents();
    assert.deepEqual(
      ["Edit", "React", "Report", "Forward"].filter((choice) => offered.includes(choice)),
      ["Forward"],
    );
    await page.keyboard.press("Escape");
  });

  await t.test("an invite outlasts a change of user", async () => {
    await guest.goto(`${server.url}/#invite=${(await bo.createInvite("news")).code}`);
    await button(guest, "Account: Dee").click();
    await choose(guest, "Sign out");
    await button(guest, "Use a token").click();
    await guest.getByLabel("Token").fill(ann.token);
    await button(guest, "Sign in").click();
    await button(guest, "Join").click();
    await heading(guest, "News").waitFor();
  });

  await t.test("the element takes an invite's code, and leaves the page's address alone", async () => {
    const host = await openHost(t, server, `<tidings-chat></tidings-chat>${scriptTag(server)}`);
    const [chat, address] = [host.locator("tidings-chat"), host.url()];
    await set(chat, { token: bo.token });
    await chat.getByRole("link", { name: /News/ }).click();
    await button(chat, "Details").click();
    await button(chat, "Invites").click();
    const [own] = (await bo.listInvites("news")).items;
    assert.equal(await chat.getByLabel("Invite code").inputValue(), own.code);
    await button(chat, "Browse").click();
    await button(chat, "Use an invite").click();
    await chat.getByLabel("Its link or code").fill((await ann.createInvite("club")).code);
    await confirm(chat, "Open");
    await chat.getByRole("heading", { name: "Book club" }).waitFor();
    await button(chat, "Join").click();
    await box(chat).waitFor();
    assert.equal(host.url(), address);
  });
});
