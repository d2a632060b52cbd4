// For scripts/push-scale: accepts every APNs request after the given milliseconds. It checks nothing, since it shares
// its cores with the server. It prints its port, and then answers each line of its input with the age of each
// notification since the last line. A notification's body is the time at which its message was sent.

import { createServer } from "node:http2";
import { createInterface } from "node:readline";

const answerMs = Number(process.argv[2]);
const ages = [];

const listener = createServer({ settings: { maxConcurrentStreams: 1000 } });
listener.on("stream", (stream) => {
  let body = "";
  stream.on("error", () => {});
  stream.on("data", (chunk) => {
    body += chunk;
  });
  stream.on("end", () => {
    ages.push(Date.now() - Number.parseInt(JSON.parse(body).aps.alert.body, 10));
    setTimeout(() => stream.destroyed || stream.respond({ ":status": 200 }, { endStream: true }), answerMs);
  });
});
listener.listen(0, "127.0.0.1", () => console.log(listener.address().port));

for await (const _ of createInterface(process.stdin)) console.log(JSON.stringify(ages.splice(0)));
process.exit();
