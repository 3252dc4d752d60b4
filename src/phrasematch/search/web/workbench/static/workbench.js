// What htmx leaves to us: keys, the notice, the clipboard and the limit of uploads.

const notice = document.getElementById("notice");

function tell(message) {
  notice.firstElementChild.textContent = message.charAt(0).toUpperCase() + message.slice(1);
  notice.hidden = false;
}

function on(name, selector, handle) {
  document.addEventListener(name, (event) => {
    const element = event.target.closest?.(selector);
    if (element) handle(element, event);
  });
}

on("click", "#notice button", () => (notice.hidden = true));
on("htmx:responseError", "*", (_, event) => tell(event.detail.xhr.responseText));
on("htmx:sendError", "*", () =>
  tell("The workbench has stopped, and your last step was not saved. Run `phrasematch app` again, and repeat that step."),
);
on("htmx:afterRequest", "*", (element, event) => {
  if (event.detail.successful) notice.hidden = true;
  else element.querySelector(".drop input[type=file]")?.form.reset();
  if (event.detail.successful && element.matches("[data-resets]")) element.reset();
});

on("htmx:confirm", "[data-bytes]", (form, event) => {
  const chooser = form.querySelector("input[type=file]");
  const files = [...chooser.files];
  const bytes = files.reduce((sum, file) => sum + file.size, 0);
  if (bytes > form.dataset.bytes || files.length > form.dataset.files) {
    event.preventDefault();
    chooser.value = "";
    tell(`The limit is ${form.dataset.bytes / 1e6} MB and ${form.dataset.files} files at a time. Add them in parts.`);
  }
});
on("submit", ".drop", (form, event) => {
  event.preventDefault();
  form.querySelector("input[type=file]").click();
});
// A file that misses the field must not take the page's place.
for (const name of ["dragover", "drop"]) {
  on(name, "*", (element, event) => {
    const hasFiles = event.dataTransfer.types.includes("Files");
    if (hasFiles && !element.matches("input[type=file]")) event.preventDefault();
  });
}

on("htmx:afterSettle", "*", (part) => {
  part.querySelector(".place")?.scrollIntoView({ block: "center" });
  part.querySelector("[data-opens]")?.click();
  const badge = part.querySelector("[data-badge-of]");
  for (const result of badge ? document.querySelectorAll(".result") : []) {
    if (result.dataset.document !== badge.dataset.badgeOf) continue;
    result.querySelector(".badge").replaceChildren(...badge.childNodes);
  }
  // So that the keys move through the results, and do not go into the search.
  if (part.querySelector("[data-opens]")) document.activeElement.blur();
});

on("click", ".result, .matrix .item", (item) => {
  item.closest(".scrolls").querySelector("[aria-current]")?.removeAttribute("aria-current");
  item.setAttribute("aria-current", "true");
});
on("click", "[data-copies]", async (button) => {
  await navigator.clipboard.writeText(button.dataset.copies);
  button.textContent = "Copied";
});
on("change", "[data-hint]", (choice) => (choice.form.elements.text.placeholder = choice.dataset.hint));
on("input", "[data-narrows]", (field) => {
  const words = field.value.toLowerCase().split(" ");
  for (const part of document.querySelectorAll(field.dataset.narrows)) {
    part.hidden = !words.every((word) => part.textContent.toLowerCase().includes(word));
  }
});

function moveBy(step) {
  const results = [...document.querySelectorAll(".result")];
  const result = results[results.findIndex((item) => item.hasAttribute("aria-current")) + step];
  result?.scrollIntoView({ block: "nearest" });
  result?.click();
}

on("keydown", "*", (focused, event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
  const key = event.key.toLowerCase();
  if (focused.matches("textarea, select, input:not([type=checkbox], [type=radio])")) {
    if (key === "escape") focused.blur();
    if (key === "enter" && !event.shiftKey && focused.matches("[data-submits]")) {
      event.preventDefault();
      focused.form.requestSubmit();
    }
    return;
  }
  if (key === "j" || key === "k") return moveBy(key === "j" ? 1 : -1);
  if (key === "enter" && focused.matches(".result")) return focused.click();
  // A held key, or one pressed while the next document is on its way, would mark the wrong one.
  if (event.repeat || document.querySelector(".result.htmx-request, .line.htmx-request")) return;
  const control = [...document.querySelectorAll("[data-key]")].find((keyed) => keyed.dataset.key === key);
  if (!control) return;
  event.preventDefault();
  if (control.matches("textarea")) control.focus();
  else control.click();
});
