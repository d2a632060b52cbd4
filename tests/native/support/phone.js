// Runs the app on Hermes, and stands in for Android's native modules: network, blobs, timers and storage.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { resolve } from "node:path";
import { createInterface } from "node:readline";
import WebSocket from "ws";

const FOLDER = { "linux x64": "linux64-bin", "darwin x64": "osx-bin" }[`${process.platform} ${process.arch}`];
/** Undefined where the package has no build. */
export const HERMES = FOLDER && resolve(import.meta.dirname, "../node_modules/hermes-engine-cli", FOLDER, "hermes");

/** The REPL reads a line at a time. */
const literal = (value) =>
  JSON.stringify(value).replace(/[^ -~]/g, (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`);

/** One run of the app. The test fails if the app throws, logs an error or leaves a rejection unhandled. */
export class App {
  #process = spawn(HERMES, ["-w", "-prompt=", "-prompt2="], { stdio: ["pipe", "pipe", "inherit"] });
  #exited = once(this.#process, "exit");
  #faults = [];
  #acting = new Map();
  #timers = new Map();
  #requests = new Map();
  #sockets = new Map();
  #blobs = new Map();
  #disk;
  /** The types of the frames that it has sent. */
  frames = [];

  /** `disk` is a Map that outlives the run. */
  constructor(t, code, disk) {
    this.#disk = disk;
    t.after(async () => {
      await this.kill();
      assert.deepEqual(this.#faults, []);
    });
    this.#process.stdin.on("error", () => {});
    createInterface(this.#process.stdout).on("line", (line) => this.#take(line));
    this.#process.stdin.write(`void (0, eval)(${literal(code)})\n`);
  }

  /** Calls one of the actions in app/main.js. */
  act(name, ...values) {
    const id = randomUUID();
    this.#send("act", id, name, values);
    return new Promise((resolve, reject) => this.#acting.set(id, { resolve, reject }));
  }

  async kill() {
    this.#process.kill("SIGKILL");
    await this.#exited;
    for (const timer of this.#timers.values()) clearTimeout(timer);
    for (const request of this.#requests.values()) request.abort();
    for (const socket of this.#sockets.values()) socket.terminate();
  }

  #send(...message) {
    this.#process.stdin.write(`receive(${literal(message)})\n`);
  }

  #emit(name, event) {
    this.#send("emit", name, event);
  }

  async #take(line) {
    if (this.#process.killed) return;
    if (line.startsWith("Uncaught")) this.#native.fault(line);
    const start = line.indexOf('@{"name"');
    if (start < 0) return;
    const { name, values, id } = JSON.parse(line.slice(start + 1));
    const value = await this.#native[name](...values);
    if (id) this.#send("answer", id, value);
  }

  #bytesOf({ blobId, offset, size }) {
    return this.#blobs.get(blobId).subarray(offset, offset + size);
  }

  #bodyOf({ string, blob, base64, uri }) {
    if (blob) return this.#bytesOf(blob);
    if (base64) return Buffer.from(base64, "base64");
    return uri ? readFileSync(new URL(uri)) : string;
  }

  #native = {
    fault: (text) => {
      this.#faults.push(text);
      for (const { reject } of this.#acting.values()) reject(new Error(text));
    },
    acted: (id, { value, error }) => {
      const { resolve, reject } = this.#acting.get(id);
      if (error) reject(Object.assign(new Error(), error));
      else resolve(value);
    },

    startTimer: (id, ms, repeats) =>
      this.#timers.set(
        id,
        (repeats ? setInterval : setTimeout)(() => this.#send("fireTimer", id), ms ?? 0),
      ),
    stopTimer: (id) => clearTimeout(this.#timers.get(id)),

    "storage.getItem": (key) => this.#disk.get(key) ?? null,
    "storage.setItem": (key, value) => void this.#disk.set(key, value),
    "storage.removeItem": (key) => void this.#disk.delete(key),

    "blob.createFromParts": (parts, id) =>
      this.#blobs.set(
        id,
        Buffer.concat(parts.map(({ type, data }) => (type === "blob" ? this.#bytesOf(data) : Buffer.from(data)))),
      ),
    "blob.readAsText": (blob) => this.#bytesOf(blob).toString(),

    "http.abortRequest": (id) => this.#requests.get(id).abort(),
    "http.sendRequest": async (method, url, id, headers, data, responseType) => {
      const { signal } = this.#requests.set(id, new AbortController()).get(id);
      try {
        const body = this.#bodyOf(data);
        if (body) this.#emit("didSendNetworkData", [id, Buffer.byteLength(body), Buffer.byteLength(body)]);
        const response = await fetch(url, { method, headers, body, signal });
        const bytes = Buffer.from(await response.arrayBuffer());
        const blob = { blobId: randomUUID(), offset: 0, size: bytes.length };
        this.#blobs.set(blob.blobId, bytes);
        this.#emit("didReceiveNetworkResponse", [id, response.status, Object.fromEntries(response.headers), url]);
        this.#emit("didReceiveNetworkData", [id, responseType === "blob" ? blob : bytes.toString()]);
        this.#emit("didCompleteNetworkResponse", [id, null]);
      } catch (error) {
        this.#emit("didCompleteNetworkResponse", [id, error.message]);
      }
    },

    "socket.connect": (url, _protocols, _options, id) => {
      const socket = this.#sockets.set(id, new WebSocket(url)).get(id);
      socket.on("open", () => this.#emit("websocketOpen", { id, protocol: "" }));
      socket.on("message", (data) => this.#emit("websocketMessage", { id, type: "text", data: String(data) }));
      socket.on("error", ({ message }) => this.#emit("websocketFailed", { id, message }));
      socket.on("close", (code, reason) => this.#emit("websocketClosed", { id, code, reason: String(reason) }));
    },
    "socket.send": (text, id) => {
      this.frames.push(JSON.parse(text).type);
      this.#sockets.get(id).send(text, () => {});
    },
    "socket.close": (code, reason, id) => {
      // Android knows a socket only once it is open.
      const socket = this.#sockets.get(id);
      if (socket.readyState === WebSocket.OPEN) socket.close(code, reason);
    },
  };
}
