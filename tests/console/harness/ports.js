// Loopback ports that no other run uses. tests/clients leases its own in the same way.

import { createServer } from "node:net";

/** Below the ephemeral range, or a client could take the port of a broker that is restarting. */
const [FIRST_PORT, END_PORT] = [26000, 30000];

/** @type {(port: number) => Promise<import("node:net").Server | null>} */
const bind = (port) =>
  new Promise((resolve) => {
    const server = createServer().unref();
    server.once("error", () => resolve(null)).listen(port, "127.0.0.1", () => resolve(server));
  });

/** The port before it stays bound until we exit, which marks it as taken. */
export async function leaseAddress() {
  for (let marker = FIRST_PORT; marker < END_PORT; marker += 2) {
    const lease = await bind(marker);
    const trial = lease && (await bind(marker + 1));
    if (trial) {
      await new Promise((closed) => trial.close(closed));
      return `127.0.0.1:${marker + 1}`;
    }
    lease?.close();
  }
  throw new Error("no port is free");
}
