// Saved "always allow" rules, and the rules from the settings.
import { api } from "../lib/api.js";
import { encodePath, h } from "../lib/dom.js";
import { formatDateTime, joinDetails } from "../lib/format.js";
import { t } from "../lib/i18n.js";
import { getDisplayName } from "../lib/labels.js";
import { createBadge, createButton, createEmptyState, createList, createRow, createSection } from "../lib/ui.js";

const MODE_LABELS = {
  ask: t("Asks before anything risky"),
  "allow-list": t("Runs only the listed commands"),
  "read-only": t("Changes nothing"),
};
const RULE_LIST_BADGES = {
  deny: [t("Never allowed"), "bad"],
  ask: [t("Always asks"), "warn"],
  guarded: [t("Always asks"), "warn"],
  allow: [t("Allowed"), "good"],
  members: [t("Allowed for members"), ""],
  guests: [t("Allowed for guests"), ""],
};

export default async function renderRulesTab({ withRefresh }) {
  const { granted, settings } = await api.get("/rules");
  const renderGrantRow = ({ id, rule, by, at }) =>
    createRow(
      h("code", rule),
      joinDetails(getDisplayName(by), formatDateTime(at)),
      createButton(
        t("Revoke"),
        withRefresh(() => api.delete(encodePath`/rules/${id}`)),
      ),
    );
  const configuredRows = Object.entries(RULE_LIST_BADGES).map(([name, label]) =>
    (settings[name] ?? []).map((rule) => createRow(h("code", rule), null, createBadge(...label))),
  );
  return [
    granted.length
      ? createSection(t("Granted for good"), createList(granted.map(renderGrantRow)))
      : createEmptyState(
          "shield",
          t("Nothing is granted for good"),
          t("When you answer “Always allow”, the rule appears here, and you can revoke it."),
        ),
    createSection(
      t("From the settings"),
      createList([createRow(MODE_LABELS[settings.mode], `approvals.mode: ${settings.mode}`), configuredRows]),
    ),
  ];
}
