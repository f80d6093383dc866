// @ts-check
// Every screen works without this script. It keeps the parts marked data-live up to date, and copies text.
"use strict";

/**
 * Replaces a part's content, unless it is the same or some of it is selected. The focus stays on its link.
 * @param {Element} part
 * @param {Element | null} fresh
 * @returns {void}
 */
function update(part, fresh) {
  const selection = getSelection();
  if (!fresh || fresh.innerHTML === part.innerHTML || selection?.type === "Range" && part.contains(selection.anchorNode) && part.id !== "banners") {
    return;
  }
  const focused = part.contains(document.activeElement) ? document.activeElement?.getAttribute("href") : null;
  part.replaceChildren(...fresh.childNodes);
  Array.from(part.querySelectorAll("a")).find((link) => link.getAttribute("href") === focused)?.focus({ preventScroll: true });
}

/** @returns {Promise<void>} */
async function poll() {
  if (!document.hidden) {
    const response = await fetch(document.body.dataset.poll || location.href, { headers: { "X-Poll": "1" } }).catch(() => null);
    const text = response?.ok ? await response.text().catch(() => "") : "";
    document.getElementById("lost")?.toggleAttribute("hidden", text !== "");
    const page = new DOMParser().parseFromString(text, "text/html");
    document.querySelectorAll("[data-live]").forEach((part) => update(part, page.getElementById(part.id)));
    if (text !== "") {
      document.title = (page.querySelector(".halt") ? "HALTED · " : "") + document.title.replace("HALTED · ", "");
    }
  }
  setTimeout(poll, 2000);
}

setTimeout(poll, 2000);

document.querySelectorAll("[data-copy]").forEach((button) => button.addEventListener("click", async () => {
  await navigator.clipboard.writeText(button.previousElementSibling?.textContent ?? "");
  button.textContent = "Copied";
}));
