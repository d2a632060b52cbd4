// An app with no screen. The test calls its actions.

import { handle, tell } from "./host.js";
import { storage } from "./runtime.js";

const { Account, everyItem, forgetUser, Tidings } = require("tidings-client");
const { Store } = require("tidings-client/store");

const seen = { texts: [], resets: 0 };
let account;
let chat;
let store;
const shown = {};

const actions = {
  globals: (names) => names.filter((name) => name.split(".").reduce((owner, key) => owner?.[key], globalThis)),

  async start(url, credentials) {
    account = new Account({ url, storage });
    await account.ready;
    if (account.user === undefined) await account.register(credentials);
    chat = new Tidings({
      url,
      token: account.token,
      storage,
      onReset: () => seen.resets++,
      onEvent: ({ data }) => data.message && seen.texts.push(data.message.text),
    });
    return account.user;
  },

  look: () => ({
    ...seen,
    state: chat.state,
    device: chat.device,
    queued: chat.outgoing.map(({ draft }) => draft.text),
  }),
  call: (method, ...values) => chat[method](...values),
  queue: (conversation, text) => void chat.send(conversation, text),

  async conversations() {
    const ids = [];
    for await (const { id } of everyItem((paging) => chat.listConversations(paging))) ids.push(id);
    return ids;
  },

  async upload(conversation, source, name) {
    const file = typeof source === "string" ? new Blob([source], { type: "text/plain" }) : source;
    const steps = [];
    const options = source.uri ? { onProgress: (...step) => steps.push(step) } : {};
    const uploaded = await chat.uploadFile(conversation, file, name, options);
    const text = await (await chat.downloadFile(uploaded)).text();
    return { name: uploaded.name, type: uploaded.content_type, text, progress: steps.at(-1) };
  },

  cancelUpload(conversation, file) {
    const cancel = new AbortController();
    return chat.uploadFile(conversation, file, "never", { signal: cancel.signal, onProgress: () => cancel.abort() });
  },

  /** Closes a client whose socket is still connecting. */
  async abandon(url, token) {
    const Real = WebSocket;
    await new Promise((resolve) => {
      const client = new Tidings({ url, token });
      globalThis.WebSocket = class extends Real {
        constructor(address) {
          super(address);
          globalThis.WebSocket = Real;
          this.addEventListener("close", resolve);
          // Microtasks come before any native event. These many let the client queue its hello first.
          let later = Promise.resolve();
          for (let turns = 0; turns < 100; turns++) later = later.then();
          later.then(() => client.close());
        }
      };
    });
  },

  async startWithout(feature, url, token) {
    const real = globalThis[feature];
    globalThis[feature] = undefined;
    try {
      await new Tidings({ url, token, onState() {} }).ready;
    } finally {
      globalThis[feature] = real;
    }
  },

  /** `sources` gives each source's name and arguments. As on a screen, a snapshot is read only when its source tells. */
  startStore(url, token, sources) {
    store = new Store({ url, token, storage });
    for (const [name, values] of Object.entries(sources)) {
      const source = values.length > 0 ? store[name](...values) : store[name];
      source.subscribe(() => {
        shown[name] = source.getSnapshot();
      });
    }
  },

  shown: () => shown,
  write: (method, ...values) => store[method](...values),
  stream(conversation, pieces) {
    async function* source() {
      yield* pieces;
    }
    return store.client.streamMessage(conversation, source);
  },
  attach: (conversation, file) => store.uploads(conversation).add(file),

  async signOut(url) {
    const { user } = account;
    await chat.close();
    await forgetUser(url, user, { storage });
    await account.logOut();
  },
};

handle({
  async act(id, name, values) {
    try {
      tell("acted", id, { value: await actions[name](...values) });
    } catch (error) {
      const { name, message, code, feature, stack, cause } = error;
      tell("acted", id, { error: { name, message, code, feature, stack, cause: cause?.stack } });
    }
  },
});
