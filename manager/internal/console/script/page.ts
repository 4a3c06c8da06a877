// What every page shares: live regions, long searches, checks that keep a chosen file, local times and copying.

/** Asks for a page. Unlike fetch, this parses it without turning a string into markup, which the CSP forbids. */
function load(url: string, body?: FormData): Promise<XMLHttpRequest> {
  return new Promise((resolve) => {
    const request = new XMLHttpRequest();
    request.open(body ? "POST" : "GET", url);
    request.setRequestHeader("Fleet-Background", "1");
    request.responseType = "document";
    request.timeout = body ? 0 : 30_000;
    request.onloadend = () => resolve(request);
    request.send(body);
  });
}

/** Takes a region's contents from the answer, keeping ticks and focus. */
function swap(region: HTMLElement, answer: XMLHttpRequest): void {
  if (answer.responseURL.startsWith(`${location.origin}/signin`)) location.assign(answer.responseURL);
  const fresh = answer.responseXML?.querySelector(`#${region.id}, #failure`);
  document.getElementById("offline")!.hidden = Boolean(fresh);
  if (!fresh) return;
  localise(fresh);
  if (fresh.isEqualNode(region)) return;
  const ticked = new Set([...region.querySelectorAll(":checked")].map((box) => box.id));
  const focused = region.querySelector(":focus")?.id;
  region.replaceChildren(...fresh.childNodes);
  for (const box of region.querySelectorAll<HTMLInputElement>("[type=checkbox]")) box.checked = ticked.has(box.id);
  if (focused) document.getElementById(focused)?.focus({ preventScroll: true });
}

function localise(within: ParentNode): void {
  for (const time of within.querySelectorAll<HTMLTimeElement>("time.exact")) {
    time.textContent = new Date(time.dateTime).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });
  }
}

async function follow(region: HTMLElement): Promise<never> {
  for (;;) {
    await new Promise((resolve) => setTimeout(resolve, 2000));
    if (!document.hidden) swap(region, await load(region.dataset.live!));
  }
}

/** A search that is long answers first with what it has, and links to the whole page. */
async function finishSearch(): Promise<void> {
  const whole = document.querySelector<HTMLAnchorElement>("#unfinished a");
  if (whole) swap(document.getElementById("found")!, await load(whole.href));
}

/** A double tap must not start two rollouts, or answer an approval with "not found". */
function once(form: HTMLFormElement, event: Event): void {
  if (form.method !== "post") return;
  if (form.ariaBusy) return event.preventDefault();
  form.ariaBusy = "true";
  setTimeout(() => (form.ariaBusy = null), 5000);
}

localise(document);
document.querySelectorAll<HTMLElement>("[data-live]").forEach(follow);
finishSearch();

document.addEventListener("submit", async (event) => {
  const form = event.target as HTMLFormElement;
  const region = document.getElementById(event.submitter?.dataset.into ?? "");
  if (!region) return once(form, event);
  event.preventDefault();
  region.ariaBusy = "true";
  swap(region, await load(form.action, new FormData(form, event.submitter)));
  region.ariaBusy = null;
});

for (const button of document.querySelectorAll<HTMLButtonElement>("[data-copy]")) {
  button.addEventListener("click", async () => {
    await navigator.clipboard.writeText(button.dataset.copy!);
    button.textContent = "Copied";
  });
}
