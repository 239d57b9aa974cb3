import { useState } from "preact/hooks";
import { ErrorNote } from "../ui/notes";
import { Tabs } from "../ui/Tabs";
import { STAY_HOURS, refusal, signInWithPassword, signInWithToken } from "./account";

export function SignIn() {
  const [way, setWay] = useState<"Password" | "Token">("Password");
  const [isBusy, setBusy] = useState(false);

  async function submit(event: SubmitEvent) {
    event.preventDefault();
    const form = new FormData(event.target as HTMLFormElement);
    const field = (name: string) => String(form.get(name));
    setBusy(true);
    try {
      if (way === "Token") await signInWithToken(field("token"));
      else await signInWithPassword(field("user"), field("password"), form.has("stay"));
    } catch (error) {
      refusal.value = error as Error;
    }
    setBusy(false);
  }

  return (
    <main class="sign-in">
      <form class="card" onSubmit={submit}>
        <h1>
          <img src="console/icon.svg" alt="" width={32} height={32} /> Fulmar
        </h1>
        <Tabs label="Sign in with" names={["Password", "Token"]} chosen={way} onChoose={setWay} />
        {way === "Password" ? (
          <>
            <label>
              User
              <input
                name="user"
                autocomplete="username"
                autocapitalize="off"
                required
                ref={focus}
              />
            </label>
            <label>
              Password
              <input name="password" type="password" autocomplete="current-password" required />
            </label>
            <label class="check">
              <input name="stay" type="checkbox" /> Keep this tab signed in for {STAY_HOURS} hours
            </label>
          </>
        ) : (
          <label key="token">
            Token
            <input
              name="token"
              type="password"
              autocomplete="off"
              placeholder="fulmar_…"
              required
            />
          </label>
        )}
        {refusal.value && <ErrorNote error={refusal.value} />}
        <button class="primary" disabled={isBusy}>
          Sign in
        </button>
      </form>
    </main>
  );
}

function focus(input: HTMLInputElement | null) {
  input?.focus();
}
