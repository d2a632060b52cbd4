// Starts React Native's own polyfills. What a phone provides in native code is passed on to support/phone.js.

import { ask, handle, tell } from "./host.js";

const timers = new Map();
let lastTimer = 0;
const timer =
  (repeats) =>
  (callback, ms, ...values) => {
    timers.set(++lastTimer, { repeats, run: () => callback(...values) });
    tell("startTimer", lastTimer, ms, repeats);
    return lastTimer;
  };
const clearTimer = (id) => timers.delete(id) && tell("stopTimer", id);

const told = (module, ...methods) =>
  Object.fromEntries(methods.map((method) => [method, (...values) => tell(`${module}.${method}`, ...values)]));

Object.assign(globalThis, {
  setTimeout: timer(false),
  setInterval: timer(true),
  clearTimeout: clearTimer,
  clearInterval: clearTimer,
  queueMicrotask: (task) => void Promise.resolve().then(task),
  performance: { now: Date.now },
  nativeModuleProxy: {
    PlatformConstants: { getConstants: () => ({}) },
    Networking: told("http", "sendRequest", "abortRequest"),
    WebSocketModule: told("socket", "connect", "send", "close"),
    BlobModule: { ...told("blob", "createFromParts"), getConstants: () => ({}), addNetworkingHandler() {} },
    FileReaderModule: { readAsText: (blob) => ask("blob.readAsText", blob) },
  },
});
for (const level of ["warn", "error"]) console[level] = (...values) => tell("fault", values.join(" "));
HermesInternal.enablePromiseRejectionTracker({
  allRejections: true,
  onUnhandled: (_, error) => tell("fault", `unhandled: ${error?.stack}`),
});

// React Native 0.71 and later have a Hermes with this, but the newest one that runs on its own is older.
Object.defineProperty(Array.prototype, "at", {
  value(index) {
    return this[index < 0 ? this.length + index : index];
  },
});

require("react-native/Libraries/Core/setUpGlobals");
require("react-native/Libraries/Core/setUpNavigator");
require("react-native/Libraries/Core/setUpXHR");
const events = require("react-native/Libraries/EventEmitter/RCTDeviceEventEmitter").default;

handle({
  emit: (name, event) => events.emit(name, event),
  fireTimer(id) {
    const due = timers.get(id);
    if (!due?.repeats) timers.delete(id);
    due?.run();
  },
});

/** The interface of AsyncStorage. */
export const storage = {
  getItem: (key) => ask("storage.getItem", key),
  setItem: (key, value) => ask("storage.setItem", key, value),
  removeItem: (key) => ask("storage.removeItem", key),
};
