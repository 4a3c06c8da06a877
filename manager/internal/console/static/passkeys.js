const form = document.querySelector("form[data-origin]");
const problem = document.getElementById("problem");
function field(name) {
    return form.elements.namedItem(name);
}
async function post(path, fields = {}) {
    const response = await fetch(path, { method: "POST", body: new URLSearchParams(fields) }).catch(() => {
        throw new Error("The manager does not answer. Check your connection and try again.");
    });
    if (!response.ok)
        throw new Error(await response.text());
    return (await response.json());
}
function answer(credential) {
    return JSON.stringify(credential.toJSON());
}
async function signIn() {
    const options = await post("/signin/begin");
    const credential = await navigator.credentials.get({ publicKey: PublicKeyCredential.parseRequestOptionsFromJSON(options) });
    await post("/signin/finish", { answer: answer(credential) });
}
const token = location.hash.slice(1);
async function register() {
    const options = await post("/register/begin", { token, name: field("name").value });
    const credential = await navigator.credentials.create({ publicKey: PublicKeyCredential.parseCreationOptionsFromJSON(options) });
    await post("/register/finish", { answer: answer(credential), label: field("label").value });
}
const reasons = {
    NotAllowedError: "No passkey was used: the prompt was cancelled or timed out. Try again.",
    InvalidStateError: "This device already holds your passkey. Use the link on another device, or choose a security key.",
};
function report(error) {
    problem.textContent = reasons[error.name] ?? error.message;
}
async function prepare() {
    if (location.origin !== form.dataset.origin)
        throw new Error(`Passkeys work only at ${form.dataset.origin}. Open the console there.`);
    if (!window.PublicKeyCredential?.parseRequestOptionsFromJSON)
        throw new Error("This browser is too old for the console's passkeys. Update it.");
    if (form.id === "register") {
        const name = await post("/register/who", { token });
        field("name").value = name;
        field("name").readOnly = name !== "";
    }
    form.hidden = false;
    form.querySelector("input:read-write, button").focus();
}
form.addEventListener("submit", (event) => {
    event.preventDefault();
    problem.textContent = "";
    (form.id === "register" ? register() : signIn()).then(() => location.replace(form.dataset.next), report);
});
addEventListener("hashchange", () => location.reload());
prepare().catch(report);
export {};
