// An inbox and a conversation. All chat data comes from hooks, so the state here is only that of the screen.

import { type UIEvent, useActionState, useState } from "react";
import type { Message } from "tidings-client";
import {
  useConnection,
  useConversation,
  useInbox,
  useMarkRead,
  useMessages,
  useReceipts,
  useStore,
  useTyping,
  useUser,
} from "tidings-client/react";
import { hasReacted, isStreaming, mayStop, nameOf } from "tidings-client/store";

export function Chat() {
  const { state, error } = useConnection();
  const { conversations, hasMore, loadMore } = useInbox();
  const [openId, open] = useState<string>();
  const current = conversations.find(({ id }) => id === openId);
  return (
    <>
      <p role="status">{error ? `${state}: ${error.message}` : state}</p>
      <div className="chat">
        <nav>
          {conversations.map(({ id, title, me }) => (
            <button type="button" key={id} aria-current={id === openId} onClick={() => open(id)}>
              {title || "Only you"} {me.unread_count > 0 && `(${me.unread_count})`}
            </button>
          ))}
          {hasMore && (
            <button type="button" onClick={loadMore}>
              More
            </button>
          )}
        </nav>
        {current && <Conversation key={current.id} id={current.id} />}
      </div>
    </>
  );
}

function Conversation({ id }: { id: string }) {
  const store = useStore();
  const { messages, unsent, hasOlder, hasNewer, loadOlder, jump, follow, error } = useMessages(id);
  const [typist] = useTyping(id);
  const [isAtEnd, setAtEnd] = useState(true);
  useMarkRead(id, isAtEnd ? messages.at(-1)?.seq : undefined);
  // The log is laid out from its end, where `scrollTop` is 0.
  const onScroll = ({ currentTarget }: UIEvent) => {
    const isAtEnd = currentTarget.scrollTop > -10;
    setAtEnd(isAtEnd);
    follow(isAtEnd);
  };
  return (
    <main>
      {error && <p role="alert">{error.message}</p>}
      {hasOlder && (
        <button type="button" onClick={loadOlder}>
          Older
        </button>
      )}
      <div role="log" onScroll={onScroll}>
        <ol>
          {messages.map((message) => (
            <Row key={message.seq} message={message} />
          ))}
          {unsent.map((one) => (
            <li key={one.draft.client_id}>
              <q>{one.draft.text}</q> <small>{one.error ? `Not sent: ${one.error.detail}` : "Sending"}</small>{" "}
              {one.error && (
                <>
                  <button type="button" onClick={() => store?.resend(one).catch(showError)}>
                    Try again
                  </button>{" "}
                  <button type="button" onClick={() => store?.discard(one)}>
                    Discard
                  </button>
                </>
              )}
            </li>
          ))}
        </ol>
      </div>
      {hasNewer && (
        <button type="button" onClick={() => jump()}>
          Latest
        </button>
      )}
      {typist && (
        <p>
          <Name id={typist} /> is typing…
        </p>
      )}
      <Composer id={id} onSent={() => jump()} />
    </main>
  );
}

function Composer({ id, onSent }: { id: string; onSent: () => void }) {
  const store = useStore();
  // React resets the form after its action, so a text that was not queued comes back as the default.
  const [failed, send] = useActionState(async (_: unknown, form: FormData) => {
    const text = String(form.get("text"));
    return store?.send(id, text).then(
      () => void onSent(),
      (error: Error) => ({ text, error }),
    );
  }, undefined);
  return (
    <form action={send}>
      <input
        name="text"
        aria-label="Message"
        required
        autoComplete="off"
        defaultValue={failed?.text ?? ""}
        onInput={() => store?.sendTyping(id)}
      />
      <button type="submit">Send</button>
      {failed && <span role="alert">{failed.error.message}</span>}
    </form>
  );
}

function Row({ message }: { message: Message }) {
  const store = useStore();
  const isOwn = message.sender === useConnection().user;
  const readers = useReceipts(message.conversation_id, isOwn ? message.seq : undefined);
  const isLiked = hasReacted(message, "👍");
  const toggle = () => (isLiked ? store?.unreact(message, "👍") : store?.react(message, "👍"))?.catch(showError);
  return (
    // A screen reader waits for the end of a streamed message, and does not read each piece.
    <li aria-busy={isStreaming(message)}>
      <b>{message.sender ? <Name id={message.sender} /> : "System"}</b>{" "}
      {message.recalled_at ? <i>Recalled</i> : message.text && <q>{message.text}</q>}{" "}
      {message.attachments?.map((file) => (
        <i key={file.id}>{file.name} </i>
      ))}
      {message.stream && <StreamState message={message} />}
      <button type="button" aria-pressed={isLiked} disabled={Boolean(message.recalled_at)} onClick={toggle}>
        👍 {message.reactions?.["👍"]}
      </button>{" "}
      {readers.length > 0 && <small>Read</small>}
    </li>
  );
}

function StreamState({ message }: { message: Message }) {
  const store = useStore();
  const { conversation } = useConversation(message.conversation_id);
  const state = message.stream?.state;
  return (
    <>
      {state !== "complete" && <small>{state === "open" ? "writing…" : state} </small>}
      {mayStop(message, conversation) && (
        <button type="button" onClick={() => store?.stop(message).catch(showError)}>
          Stop
        </button>
      )}{" "}
    </>
  );
}

function Name({ id }: { id: string }) {
  const user = useUser(id);
  return <bdi>{user ? nameOf(user) : "…"}</bdi>;
}

function showError(error: Error) {
  alert(error.message);
}
