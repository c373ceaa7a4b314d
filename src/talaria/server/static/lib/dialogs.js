// Modal dialogs and toasts.
import { h } from "./dom.js";
import { t } from "./i18n.js";
import { createButton } from "./ui.js";

export function showToast(text, tone = "") {
  document.querySelector(".toast")?.remove();
  const element = h("div.toast", { class: tone, role: tone ? "alert" : "status", popover: "manual" }, text);
  document.body.appendChild(element).showPopover();
  setTimeout(() => element.remove(), tone ? 9000 : 3000);
}

export function reportError(error) {
  if (error?.name === "AbortError") return;
  if (error instanceof TypeError || error instanceof ReferenceError) console.error(error);
  showToast(error?.message ?? String(error), "bad");
}

export function openDialog(title, content, kind = "") {
  const closeButton = createButton(t("Close"), () => element.close(), { icon: "close", iconOnly: true });
  const body = h("div.dialog-body", h("h2", title), content, closeButton);
  const onmousedown = (event) => event.target === element && !body.querySelector("form") && element.close();
  const element = h("dialog", { class: kind, "aria-label": title, onclose: () => element.remove(), onmousedown }, body);
  addEventListener("hashchange", () => element.close(), { once: true });
  document.body.appendChild(element).showModal();
  return element;
}

/**
 * Calls `submit` with the field values by name. If it throws, the form stays open and shows the error. Resolves to
 * whether the form was submitted.
 */
export function openFormDialog(title, fields, submitLabel, submit, kind = "primary") {
  const errorNotice = h("p.notice.bad", { role: "alert", hidden: true });
  const submitButton = h("button.button", { class: kind }, submitLabel);
  const onsubmit = async (event) => {
    event.preventDefault();
    submitButton.disabled = true;
    try {
      await submit(Object.fromEntries(new FormData(event.target)));
      element.close("sent");
    } catch (error) {
      Object.assign(errorNotice, { hidden: false, textContent: error.message });
    }
    submitButton.disabled = false;
  };
  const buttons = h(
    "div.actions.end",
    createButton(t("Cancel"), () => element.close()),
    submitButton,
  );
  const element = openDialog(title, h("form.stack", { onsubmit }, fields, errorNotice, buttons));
  return new Promise((resolve) => element.addEventListener("close", () => resolve(element.returnValue === "sent")));
}

export const openConfirmDialog = (title, text, submitLabel, action = () => {}) =>
  openFormDialog(title, h("p.muted", text), submitLabel, action, "danger");
