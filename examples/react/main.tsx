// Signs in with a pasted token. A real app gets one from its own backend.

import { StrictMode, useState } from "react";
import { createRoot } from "react-dom/client";
import { TidingsProvider } from "tidings-client/react";
import { Chat } from "./chat.js";

function App() {
  const [login, setLogin] = useState<{ url: string; token: string }>();
  const signIn = (form: FormData) => setLogin({ url: String(form.get("url")), token: String(form.get("token")) });
  return (
    <>
      <form action={signIn}>
        <label>
          Server <input name="url" type="url" required defaultValue={login?.url ?? "http://127.0.0.1:8080"} />
        </label>
        <label>
          Token <input name="token" required autoComplete="off" />
        </label>
        <button type="submit">Sign in</button>
      </form>
      {login && (
        <TidingsProvider url={login.url} token={login.token}>
          <Chat />
        </TidingsProvider>
      )}
    </>
  );
}

createRoot(document.getElementById("root") as HTMLElement).render(
  <StrictMode>
    <App />
  </StrictMode>,
);
