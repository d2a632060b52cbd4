// A TCP proxy on loopback that a test can watch, cut or silence.

import { once } from "node:events";
import { connect, createServer } from "node:net";

export class Gate {
  /** Of the server behind it. Without one, connections are dropped. */
  port;
  #links = new Set();
  #fromServer = [];

  static async open(t) {
    const gate = new Gate();
    const listener = createServer({ noDelay: true }, (client) => gate.#link(client)).listen(0, "127.0.0.1");
    await once(listener, "listening");
    gate.url = `http://127.0.0.1:${listener.address().port}`;
    t.after(() => {
      listener.close();
      gate.cut();
    });
    return gate;
  }

  #link(client) {
    if (this.port === undefined) return client.destroy();
    const server = connect({ port: this.port, host: "127.0.0.1", noDelay: true });
    const link = [client, server];
    this.#links.add(link);
    client.on("close", () => {
      server.destroy();
      this.#links.delete(link);
    });
    client.on("error", () => {});
    server.on("error", () => client.destroy());
    client.pipe(server).pipe(client);
    server.on("data", (chunk) => this.#fromServer.push(chunk));
  }

  /** Whether the server has sent this text to any client. */
  hasCarried(text) {
    return Buffer.concat(this.#fromServer).includes(text);
  }

  /** Ends every connection that is open now. */
  cut() {
    for (const link of this.#links) for (const socket of link) socket.destroy();
  }

  /** Leaves the connections that are open now hanging, as a dead network does. */
  silence() {
    for (const link of this.#links) for (const socket of link) socket.unpipe().pause();
  }
}
