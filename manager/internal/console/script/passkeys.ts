// Runs the WebAuthn ceremony of the sign-in or the registration page.

const form = document.querySelector<HTMLFormElement>("form[data-origin]")!;
const problem = document.getElementById("problem")!;

function field(name: string): HTMLInputElement {
  return form.elements.namedItem(name) as HTMLInputElement;
}

async function post<T>(path: string, fields: Record<string, string> = {}): Promise<T> {
  const response = await fetch(path, { method: "POST", body: new URLSearchParams(fields) }).catch(() => {
    throw new Error("The manager does not answer. Check your connection and try again.");
  });
  if (!response.ok) throw new Error(await response.text());
  return (await response.json()) as T;
}

function answer(credential: Credential | null): string {
  return JSON.stringify((credential as PublicKeyCredential).toJSON());
}

async function signIn(): Promise<void> {
  const options = await post<PublicKeyCredentialRequestOptionsJSON>("/signin/begin");
  const credential = await navigator.credentials.get({ publicKey: PublicKeyCredential.parseRequestOptionsFromJSON(options) });
  await post("/signin/finish", { answer: answer(credential) });
}

// The token is in the fragment, which reaches no proxy's log.
const token = location.hash.slice(1);

async function register(): Promise<void> {
  const options = await post<PublicKeyCredentialCreationOptionsJSON>("/register/begin", { token, name: field("name").value });
  const credential = await navigator.credentials.create({ publicKey: PublicKeyCredential.parseCreationOptionsFromJSON(options) });
  await post("/register/finish", { answer: answer(credential), label: field("label").value });
}

const reasons: Record<string, string> = {
  NotAllowedError: "No passkey was used: the prompt was cancelled or timed out. Try again.",
  InvalidStateError: "This device already holds your passkey. Use the link on another device, or choose a security key.",
};

function report(error: Error): void {
  problem.textContent = reasons[error.name] ?? error.message;
}

async function prepare(): Promise<void> {
  if (location.origin !== form.dataset.origin) throw new Error(`Passkeys work only at ${form.dataset.origin}. Open the console there.`);
  if (!window.PublicKeyCredential?.parseRequestOptionsFromJSON) throw new Error("This browser is too old for the console's passkeys. Update it.");
  if (form.id === "register") {
    const name = await post<string>("/register/who", { token });
    field("name").value = name;
    field("name").readOnly = name !== "";
  }
  form.hidden = false;
  form.querySelector<HTMLElement>("input:read-write, button")!.focus();
}

form.addEventListener("submit", (event) => {
  event.preventDefault();
  problem.textContent = "";
  (form.id === "register" ? register() : signIn()).then(() => location.replace(form.dataset.next!), report);
});
addEventListener("hashchange", () => location.reload());
prepare().catch(report);
