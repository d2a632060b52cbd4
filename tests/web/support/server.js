// The real binary, on SQLite in a folder of its own. `cargo test` has built it.

import { execFile, execFileSync, spawn } from "node:child_process";
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { cpSync, existsSync, mkdtempSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { createInterface } from "node:readline";
import { Admin, Api } from "../../../static/sdk/tidings.js";
import { Gate } from "./gate.js";

export const ROOT = resolve(import.meta.dirname, "../../..");
export const BINARY =
  process.env.TEST_BINARY ?? resolve(ROOT, process.env.CARGO_TARGET_DIR ?? "target", "debug/tidings");
const COMMAND_MS = 60_000;

export function temporaryFolder(t) {
  const folder = mkdtempSync(join(tmpdir(), "tidings-web-"));
  // After the test's own hooks, which stop what writes to it.
  t.after(() => setImmediate(() => rmSync(folder, { recursive: true, force: true })));
  return folder;
}

export class Server {
  adminKey = randomBytes(24).toString("hex");

  /** `settings` are variables without their `TIDINGS_`. It is killed when the test ends. */
  static async start(t, settings = {}, flags = []) {
    const server = new Server();
    t.after(() => server.kill());
    server.folder = temporaryFolder(t);
    server.flags = flags;
    server.settings = {
      ADMIN_KEY: server.adminKey,
      JWT_SECRET: randomBytes(24).toString("hex"),
      LOG__LEVEL: "error",
      ...settings,
    };
    server.adminKey = settings.ADMIN_KEY ?? server.adminKey;
    // Each launch takes a free port, so clients get the address of a gate, which stays.
    server.gate = await Gate.open(t);
    server.url = server.gate.url;
    server.system = new Api({ url: server.url, token: server.adminKey });
    server.admin = new Admin({ url: server.url, token: server.adminKey });
    await server.launch();
    return server;
  }

  get #options() {
    const env = Object.fromEntries(Object.entries(this.settings).map(([key, value]) => [`TIDINGS_${key}`, value]));
    return { cwd: this.folder, env: { ...env, FAULT_POINTS_DIR: this.folder } };
  }

  async launch() {
    const options = { ...this.#options, stdio: ["ignore", "pipe", "inherit"] };
    this.process = spawn(BINARY, ["serve", "--listen", "127.0.0.1:0", ...this.flags], options);
    this.exited = once(this.process, "exit");
    const died = this.exited.then(([code]) => Promise.reject(new Error(`the server exited with ${code}`)));
    const [banner] = await Promise.race([once(createInterface(this.process.stdout), "line"), died]);
    this.port = Number(banner.split(":").at(-1));
    this.gate.port = this.port;
  }

  async kill(signal = "SIGKILL") {
    if (!this.process) return;
    this.gate.port = undefined;
    this.process.kill(signal);
    await this.exited;
  }

  async restart(signal) {
    await this.kill(signal);
    await this.launch();
  }

  /** Copies the data during a restart. What it returns puts the copy back during another, and tells the server nothing. */
  async copyData(t) {
    const copy = temporaryFolder(t);
    await this.kill("SIGTERM");
    cpSync(this.folder, copy, { recursive: true });
    await this.launch();
    return async () => {
      await this.kill();
      rmSync(this.folder, { recursive: true });
      cpSync(copy, this.folder, { recursive: true });
      await this.launch();
    };
  }

  /** Runs another command of the binary, with the same settings and folder. */
  command(...words) {
    const { cwd, env } = this.#options;
    const options = { cwd, env: { ...env, TIDINGS_URL: this.url }, timeout: COMMAND_MS };
    return new Promise((resolve) => {
      const child = execFile(BINARY, words, options, (_, stdout, stderr) =>
        resolve({ code: child.exitCode, stdout, stderr }),
      );
    });
  }

  /** Arms a fault point with "abort", "pause" or "fail". What it returns tells whether the server has reached it. */
  arm(point, action) {
    const [draft, file] = [join(this.folder, "draft"), join(this.folder, point)];
    rmSync(`${file}.reached`, { force: true });
    // The server must never read a partial file.
    writeFileSync(draft, action);
    renameSync(draft, file);
    return () => existsSync(`${file}.reached`);
  }

  /** Signed without the server, so it works while that is down. */
  token(user, ...flags) {
    return execFileSync(BINARY, ["token", ...flags, "--", user], { ...this.#options, encoding: "utf8" }).trim();
  }

  /** A user who exists, with the name given. */
  async user(id, name = id) {
    await this.system.putUser(id, { name });
    const token = this.token(id);
    return Object.assign(new Api({ url: this.url, token }), { id, token });
  }
}
