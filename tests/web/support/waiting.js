import { setTimeout } from "node:timers/promises";

const DEADLINE_MS = 60_000;

/** Repeats `check` until it neither throws nor gives false, and fails with its last complaint. */
export async function eventually(check) {
  const deadline = Date.now() + DEADLINE_MS;
  for (;;) {
    try {
      const result = await check();
      if (result === false) throw new Error(`it never came true that ${check}`);
      return result;
    } catch (error) {
      if (Date.now() > deadline) throw error;
    }
    await setTimeout(20);
  }
}
