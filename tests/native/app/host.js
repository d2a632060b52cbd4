// The line to the test's process. The engine's REPL reads calls of `receive` from stdin, and `print` writes to stdout.

const waiting = new Map();
const handlers = {};
let lastId = 0;

export function tell(name, ...values) {
  print(`@${JSON.stringify({ name, values })}`);
}

export function ask(name, ...values) {
  const id = ++lastId;
  print(`@${JSON.stringify({ name, values, id })}`);
  return new Promise((resolve, reject) => waiting.set(id, { resolve, reject }));
}

export function handle(more) {
  Object.assign(handlers, more);
}

handle({
  answer(id, value, error) {
    const { resolve, reject } = waiting.get(id);
    waiting.delete(id);
    if (error) reject(new Error(error));
    else resolve(value);
  },
});

globalThis.receive = ([name, ...values]) => {
  try {
    handlers[name](...values);
  } catch (error) {
    tell("fault", error.stack);
  }
};
