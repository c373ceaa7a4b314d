// URL and page-loading helpers. They import no page, so every page and the router can import them.
import { t } from "./i18n.js";

export const navigateTo = (url) => location.assign(url);

/** Imports the module of a page or a tab. */
export const loadPageModule = (page) =>
  page
    .load()
    .catch(() => Promise.reject(new Error(t("Reload the page: Talaria has been upgraded, or does not answer."))));

/** Changes the URL without rendering the page again. */
export function replaceUrl(url) {
  history.replaceState(null, "", url);
  dispatchEvent(new Event("navigated"));
}

export function getCurrentRoute() {
  const [name, ...parts] = location.hash.slice(2).split("/");
  try {
    return { name: name || "chat", args: parts.filter(Boolean).map(decodeURIComponent) };
  } catch {
    return { name: "", args: [] };
  }
}

/** Omits pages whose `scope` the session lacks, or whose `isAvailable(session)` is false. */
export const filterAccessible = (pages, session) =>
  pages.filter((page) => (!page.scope || session.scopes.includes(page.scope)) && (page.isAvailable?.(session) ?? true));
