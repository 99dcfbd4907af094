// How two sides differ in each metric, with the figures of the command line.

import { h } from "../dom.js";
import { METRICS, amount, percent, words } from "../format.js";
import { t } from "../i18n.js";
import { enumBadge, table, toneOf } from "./widgets.js";

export function differenceTable(differences) {
  const metric = ({ metric }) => METRICS[metric] ?? { label: words(metric), format: metric.startsWith("mean_") ? amount : percent };
  const signed = (row, value) => `${value < 0 ? "−" : "+"}${metric(row).format(Math.abs(value))}`;
  const points = (row, value) => signed(row, value).replace("%", "");
  return table([
    [t`Metric`, (row) => metric(row).label],
    [t`Baseline`, (row) => metric(row).format(row.baseline), "number"],
    [t`Candidate`, (row) => metric(row).format(row.candidate), "number"],
    [t`Change`, (row) => h("strong", signed(row, row.candidate - row.baseline).replace("%", ` ${t`points`}`)), "number"],
    ["", interval, "wide"],
    [t`95% interval`, (row) => (row.low === undefined ? "–" : t`${points(row, row.low)} to ${points(row, row.high)}`), "number"],
    ["p", (row) => row.pValue.toFixed(3), "number"],
    [t`Conclusion`, (row) => enumBadge(row.conclusion)],
  ], differences);
}

/** The interval about a line at zero. One that crosses the line shows no difference. */
function interval({ low, high, baseline, candidate, conclusion }) {
  if (low === undefined) return null;
  const reach = Math.max(Math.abs(low), Math.abs(high), Math.abs(baseline) / 2) || 1;
  const at = (value) => 50 + (48 * value) / reach;
  return h("div.interval", { "data-tone": toneOf(conclusion), "aria-hidden": "true" },
    h("i", { style: { left: `${at(low)}%`, width: `${at(high) - at(low)}%` } }),
    h("b", { style: { left: `${at(candidate - baseline)}%` } }));
}
