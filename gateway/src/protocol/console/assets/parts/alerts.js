// Quality alerts, in the words and units of the chart.

import { METRICS, sentence } from "../format.js";
import { t } from "../i18n.js";
import { periodAround } from "../periods.js";
import { agentName, link } from "./widgets.js";

export function alertText({ metric, value, baseline, baselineVersion, summary, release }) {
  const { label, format } = METRICS[metric] ?? {};
  return label && !release ? t`${label} fell to ${format(value)}, from ${format(baseline)} in v${baselineVersion}.` : sentence(summary);
}

/** Leads to the chart of the alert's own agent and metric, over a period that holds the fall. */
export const alertLink = ({ agent, agentVersion, metric, createTime }) =>
  link(["quality"], agentName(agent, agentVersion), { agent, metric, since: periodAround(createTime) });
