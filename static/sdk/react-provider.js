// Opens and closes a store as a React tree's user comes and goes.

/** @import { ReactNode } from "react" */
/** @import * as T from "./store/types.js" */
/** @import { TokenSource } from "./types.js" */
import { createContext, createElement, useContext, useEffect, useMemo, useRef, useState } from "react";
import { TidingsError } from "./errors.js";
import { Store } from "./store.js";
import { subjectOf } from "./tokens.js";

/**
 * With no `token`, nobody is signed in. `user` is any id that changes when the user does, and is needed if `token` is a
 * function.
 * @typedef {Omit<T.StoreOptions, "token"> & {
 *   token: TokenSource | null | undefined, user?: string | null | undefined, children?: ReactNode
 * }} ProviderProps
 */

/**
 * @typedef {object} Opened
 * @property {string} identity
 * @property {Store} store
 * @property {unknown} [closedWith] Once the store has closed, the token that would not open another.
 */

const HANDLERS = /** @type {const} */ (["onEvent", "onReset", "onSignal", "onSent", "onRefused", "isSignedIn"]);

/** Null outside a provider, and undefined while the provider has no store. */
const StoreContext = createContext(/** @type {Store | undefined | null} */ (null));

/**
 * Keeps one store open for the user, and gives it to the hooks below it.
 * @param {ProviderProps} props
 * @returns {ReactNode}
 */
export function TidingsProvider(props) {
  const identity = identityOf(props);
  const [opened, setOpened] = useState(/** @type {Opened | undefined} */ (undefined));
  const [restarts, setRestarts] = useState(0);
  // Refused messages outlast a store, but not a change of user.
  const refused = useMemo(memoryStorage, [identity]);
  const latest = useRef({ identity, props });
  useEffect(() => {
    latest.current = { identity, props };
  });

  useEffect(() => {
    if (identity === undefined) return;
    let own = latest.current.props;
    // A store that is closing must not get the next user's token or handlers.
    const current = () => {
      if (latest.current.identity === identity) own = latest.current.props;
      return own;
    };
    /** @type {Store | undefined} */
    let store;
    let isWanted = true;
    /** @param {unknown} closedWith */
    const noteClosed = (closedWith) => isWanted && store && setOpened({ identity, store, closedWith });
    // StrictMode runs the cleanup at once, and so connects only for the second run.
    queueMicrotask(() => {
      if (!isWanted) return;
      try {
        store = new Store(optionsOf(current, refused, noteClosed));
        setOpened({ identity, store });
      } catch (error) {
        // This hands it to an error boundary.
        setOpened(() => {
          throw error;
        });
      }
    });
    return () => {
      isWanted = false;
      store?.close();
      setOpened(undefined);
    };
  }, [identity, refused, restarts]);

  const store = opened?.identity === identity ? opened?.store : undefined;
  const token = typeof props.token === "string" ? props.token : undefined;
  const closedWith = store && opened?.closedWith;
  useEffect(() => {
    // It closed when its token ran out, and here is another.
    if (token && closedWith && closedWith !== token) setRestarts((count) => count + 1);
  }, [token, closedWith]);

  return createElement(StoreContext.Provider, { value: store }, props.children);
}

/**
 * What a store belongs to, or nothing if nobody is signed in.
 * @param {ProviderProps} props
 */
function identityOf({ url, token, user }) {
  if (!token || user === null) return undefined;
  if (typeof token === "string") return JSON.stringify([String(url), user, subjectOf(token) ?? token]);
  if (user === undefined)
    throw new TypeError("TidingsProvider needs `user` if `token` is a function, to notice a change of user");
  return JSON.stringify([String(url), user]);
}

/**
 * Functions are looked up at each call, so that a new one in each render needs no new store.
 * @param {() => ProviderProps} current
 * @param {T.RefusedStorage} refused For an app that gives none.
 * @param {(token: unknown) => void} onClosed
 * @returns {T.StoreOptions}
 */
function optionsOf(current, refused, onClosed) {
  const { children: _children, user: _user, ...options } = current();
  const handlers = HANDLERS.map((name) => [
    name,
    (/** @type {unknown[]} */ ...values) => /** @type {Function | undefined} */ (current()[name])?.(...values),
  ]);
  let lastUsed = options.token;
  return {
    ...options,
    refused: options.refused ?? refused,
    ...Object.fromEntries(handlers),
    ...(options.onError && { onError: (error) => current().onError?.(error) }),
    onState(state, cause) {
      // A new token may have come while the server was refusing the old one.
      const isBadToken = cause instanceof TidingsError && cause.isBadToken;
      if (state === "closed") onClosed(isBadToken ? lastUsed : current().token);
      return current().onState?.(state, cause);
    },
    token(stale) {
      lastUsed = current().token;
      return typeof lastUsed === "function" ? lastUsed(stale) : (lastUsed ?? "");
    },
  };
}

/** @returns {T.RefusedStorage} */
function memoryStorage() {
  /** @type {T.Unsent[]} */
  let saved = [];
  return {
    load: () => saved,
    save(messages) {
      saved = messages;
    },
  };
}

/**
 * The store, for writes. There is none on a server, in the first render, or while nobody is signed in.
 * @returns {Store | undefined}
 */
export function useStore() {
  const store = useContext(StoreContext);
  if (store === null) throw new Error("a Tidings hook needs a TidingsProvider above it");
  return store;
}
