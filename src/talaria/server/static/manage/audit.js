// The audit log of tool calls: the actor, the approver and the outcome of each.
import { api } from "../lib/api.js";
import { showToast } from "../lib/dialogs.js";
import { debounce, encodePath, h, setChildren } from "../lib/dom.js";
import { formatDateTime, joinDetails } from "../lib/format.js";
import { t } from "../lib/i18n.js";
import { createStateBadge, getDisplayName, getStateLabel } from "../lib/labels.js";
import {
  createButton,
  createCollapsible,
  createEmptyState,
  createLinkButton,
  createSection,
  createSelect,
} from "../lib/ui.js";

const PAGE_SIZE = 100;
const OUTCOMES = ["ok", "failed", "refused", "declined"];

function renderEntry({
  at,
  tool,
  arguments: argumentsText,
  outcome,
  actor,
  source,
  approved_by,
  detail,
  conversation,
}) {
  const summary = [
    h("b", tool),
    h("code.clip.grow.muted", argumentsText),
    h("small.muted", formatDateTime(at)),
    createStateBadge(outcome),
  ];
  return createCollapsible(summary, () => [
    h(
      "small.muted",
      joinDetails(
        getDisplayName(actor),
        getDisplayName(source),
        approved_by && t("Allowed by {who}", { who: approved_by }),
      ),
    ),
    [argumentsText, detail].map((text) => text && h("pre.output", text)),
    conversation && createLinkButton(t("Open the conversation"), encodePath`#/chat/${conversation}`),
  ]);
}

async function verifyChain() {
  showToast(t("The chain is intact. Entries: {n}", { n: (await api.get("/audit/verify")).entries }));
}

export default async function renderAuditTab() {
  const container = h("div.stack");
  const rows = h("div.card.folds");
  const seenIds = new Set();
  let latestRequestId = 0;
  async function loadPage(until) {
    const requestId = ++latestRequestId;
    const page = await api.get("/audit", {
      limit: PAGE_SIZE,
      text: filterInput.value.trim(),
      outcome: outcomeSelect.value,
      until,
    });
    if (requestId !== latestRequestId) return;
    if (!until) seenIds.clear();
    const newEntries = page.filter(({ id }) => !seenIds.has(id));
    for (const { id } of newEntries) seenIds.add(id);
    setChildren(rows, until && [...rows.children], newEntries.map(renderEntry));
    const moreButton =
      page.length === PAGE_SIZE &&
      newEntries.length > 0 &&
      createButton(t("Show more"), () => loadPage(page.at(-1).at), { kind: "more" });
    setChildren(container, seenIds.size ? rows : h("p.muted", t("Nothing found.")), moreButton);
  }
  const filterInput = h("input.filter", {
    type: "search",
    placeholder: t("Filter"),
    "aria-label": t("Filter"),
    maxlength: 500,
    oninput: debounce(() => loadPage(), 200),
  });
  const outcomeOptions = [["", t("Any outcome")], ...OUTCOMES.map((name) => [name, getStateLabel(name)[0]])];
  const outcomeSelect = createSelect(outcomeOptions, {
    class: "filter",
    "aria-label": t("Outcome"),
    onchange: () => loadPage(),
  });
  await loadPage();
  if (!seenIds.size)
    return createEmptyState("list", t("No tool calls yet"), t("Every call is recorded here, with who allowed it."));
  return createSection(
    t("Tool calls"),
    container,
    filterInput,
    outcomeSelect,
    createButton(t("Verify"), verifyChain, { icon: "shield" }),
  );
}
