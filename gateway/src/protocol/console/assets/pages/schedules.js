// Schedules, each with its next time and its last outcome.

import { call } from "../api.js";
import { h } from "../dom.js";
import { dateTime } from "../format.js";
import { t } from "../i18n.js";
import { action } from "../parts/action.js";
import { panel } from "../parts/panel.js";
import { badge, card, code, empty, enumBadge, explain, heading, link, pager, runBadge, runLink, table, time } from "../parts/widgets.js";

export async function schedules({ path, query, signal }) {
  const list = panel(async (stop) => {
    const { schedules, nextPageToken } = await call("ScheduleService/ListSchedules", { pageToken: query.page }, stop);
    const none = empty(t`No schedules yet`, t`Describe one in a file, and run ${code("reins apply -f FILE")}.`);
    return [card(null, schedules.length > 0 ? scheduleTable(schedules, list.refresh) : none), pager(path, query, nextPageToken)];
  }, signal);
  await list.refresh();
  return h("div.page", heading(t`Schedules`, t`Runs that start by the clock`), list.element);
}

function scheduleTable(schedules, refresh) {
  const button = (label, method, name) => action("button.small", label, () => call(`ScheduleService/${method}`, { name }).then(refresh));
  const outcome = (it) => [
    it.lastTime && h("div.row", enumBadge(it.outcome), time(it.lastTime)),
    it.error && h("p.faint", explain({ message: it.error })),
  ];
  const lastRun = ({ runId, runState: state, runEnding: ending }) => runId && runLink(runId, state === "RUN_STATE_UNSPECIFIED" ? t`Trace` : runBadge({ state, ending }));
  return table([
    [t`Schedule`, (it) => h("strong", it.name), "short"],
    [t`When`, (it) => [code(it.cron), " ", h("small", it.timeZone)]],
    [t`Agent`, (it) => link(["agents", it.agent], it.agent), "short"],
    [t`Next time`, (it) => (it.paused ? badge(t`Paused`, "warn") : it.nextTime && dateTime(it.nextTime, "long"))],
    [t`Last time`, outcome, "text"],
    [t`Last run`, lastRun],
    ["", ({ name, paused }) => h("div.buttons", paused ? button(t`Resume`, "ResumeSchedule", name) : button(t`Pause`, "PauseSchedule", name), button(t`Run now`, "RunSchedule", name))],
  ], schedules);
}
