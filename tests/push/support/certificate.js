// A certificate for loopback, and the authority that signed it. They last as long as the process.

import { execFileSync } from "node:child_process";
import { mkdtempSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";

const folder = mkdtempSync(join(tmpdir(), "tidings-push-"));
process.on("exit", () => rmSync(folder, { recursive: true }));

function issue(name, options = "") {
  const common = `req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN=${name}`;
  const command = `${common} -keyout ${name}.key -out ${name}.pem ${options}`;
  execFileSync("openssl", command.trim().split(" "), { cwd: folder, stdio: "pipe" });
  return [join(folder, `${name}.pem`), join(folder, `${name}.key`)];
}

export const [CA_FILE] = issue("ca");
export const [CERT_FILE, KEY_FILE] = issue(
  "localhost",
  "-CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE -addext subjectAltName=DNS:localhost,IP:127.0.0.1",
);
export const [ca, cert, key] = [CA_FILE, CERT_FILE, KEY_FILE].map((file) => readFileSync(file));
