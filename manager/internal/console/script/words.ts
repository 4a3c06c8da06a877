// Completes the six words. It knows the word list and nothing of the queue, so
// it can help to type what is on a screen but never to guess it.

const boxes = [...document.querySelectorAll<HTMLInputElement>("#words input[name=word]")];
const offers = document.getElementById("offers")!;
const submit = document.querySelector<HTMLButtonElement>("#words button.primary")!;
const list = offers.dataset.list!.split(" ");

function matches(box: HTMLInputElement): string[] {
  return list.filter((word) => word.startsWith(box.value));
}

/** Finishes a word that only one on the list can be, and marks one that none is. */
function settle(box: HTMLInputElement): void {
  const [only, another] = matches(box);
  if (only && !another) box.value = only;
  box.ariaInvalid = String(box.value !== "" && !list.includes(box.value));
}

function advance(from: number): void {
  (boxes[from + 1] ?? submit).focus();
}

function offer(box: HTMLInputElement, at: number): void {
  const words = box.value ? matches(box).slice(0, 4) : [];
  box.ariaInvalid = String(box.value !== "" && words.length === 0);
  offers.replaceChildren(...words.map((word) => {
    const button = Object.assign(document.createElement("button"), { type: "button", textContent: word, tabIndex: -1 });
    // Keeping the focus in a box keeps a phone's keyboard up.
    button.addEventListener("mousedown", (event) => event.preventDefault());
    button.addEventListener("click", () => {
      box.value = word;
      advance(at);
    });
    return button;
  }));
}

boxes.forEach((box, at) => {
  // A phone's keyboard reports a space as input, not as a key. A paste arrives here too.
  box.addEventListener("input", () => {
    const typed = box.value.toLowerCase().replace(/^\P{L}+/u, "").split(/\P{L}+/u);
    const filled = boxes.slice(at, at + typed.length);
    filled.forEach((into, i) => {
      if (into.value !== typed[i] && (i === 0 || typed[i])) into.value = typed[i]!;
    });
    if (typed.length === 1) return offer(box, at);
    filled.forEach(settle);
    advance(at + Math.min(typed.length - 2, filled.length - 1));
  });
  box.addEventListener("focus", () => box.select());
  if (document.activeElement === box) box.select(); // autofocus may have come first
  box.addEventListener("blur", () => {
    settle(box);
    offers.replaceChildren();
  });
  box.addEventListener("keydown", (event) => {
    if (event.key === "Backspace" && box.value === "" && at > 0) {
      event.preventDefault();
      boxes[at - 1]!.focus();
    } else if (event.key === "Enter" && boxes.some((other) => other.value === "")) {
      event.preventDefault();
      if (box.value !== "") boxes.find((other) => other.value === "")!.focus();
    }
  });
});
