// An inbox and a conversation. The only state here is which conversation is open.

import { useState } from "react";
import type { Message } from "tidings-client";
import {
  useConnection,
  useInbox,
  useMarkRead,
  useMessages,
  useReceipts,
  useStore,
  useTyping,
  useUser,
} from "tidings-client/react";
import { hasReacted, nameOf } from "tidings-client/store";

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
  const { messages, unsent, hasOlder, hasNewer, loadOlder, jump, error } = useMessages(id);
  const [typist] = useTyping(id);
  useMarkRead(id, messages.at(-1)?.seq);
  const send = (form: FormData) => store?.send(id, String(form.get("text"))).then(() => {}, complain);
  return (
    <main>
      {error && <p role="alert">{error.message}</p>}
      {hasOlder && (
        <button type="button" onClick={loadOlder}>
          Older
        </button>
      )}
      <ol>
        {messages.map((message) => (
          <Row key={message.seq} message={message} />
        ))}
        {unsent.map((one) => (
          <li key={one.draft.client_id}>
            <q>{one.draft.text}</q> <small>{one.error ? `Not sent: ${one.error.detail}` : "Sending"}</small>{" "}
            {one.error && (
              <button type="button" onClick={() => store?.resend(one).catch(complain)}>
                Try again
              </button>
            )}
          </li>
        ))}
      </ol>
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
      <form action={send}>
        <input name="text" aria-label="Message" required autoComplete="off" onInput={() => store?.sendTyping(id)} />
        <button type="submit">Send</button>
      </form>
    </main>
  );
}

function Row({ message }: { message: Message }) {
  const store = useStore();
  const isOwn = message.sender === useConnection().user;
  const readers = useReceipts(message.conversation_id, isOwn ? message.seq : undefined);
  const isLiked = hasReacted(message, "👍");
  const toggle = () => (isLiked ? store?.unreact(message, "👍") : store?.react(message, "👍"))?.catch(complain);
  return (
    <li>
      <b>{message.sender ? <Name id={message.sender} /> : "System"}</b>{" "}
      {message.recalled_at ? <i>Recalled</i> : <q>{message.text}</q>}{" "}
      <button type="button" aria-pressed={isLiked} onClick={toggle}>
        👍 {message.reactions?.["👍"]}
      </button>{" "}
      {readers.length > 0 && <small>Read</small>}
    </li>
  );
}

function Name({ id }: { id: string }) {
  const user = useUser(id);
  return <bdi>{user ? nameOf(user) : "…"}</bdi>;
}

function complain(error: Error) {
  alert(error.message);
}
