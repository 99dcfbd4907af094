// Periods that end now, and periods between two days of the local calendar.

import { t } from "./i18n.js";

const HOUR = 3_600_000;

export const PERIODS = [
  ["1h", t`Last hour`],
  ["24h", t`Last 24 hours`],
  ["168h", t`Last 7 days`],
  ["720h", t`Last 30 days`],
  ["8760h", t`Last 365 days`],
];

/** When a period began. */
export const since = (period) => new Date(Date.now() - parseFloat(period) * HOUR);

/** The shortest period that holds `time` well inside it, so that what led up to it shows too. */
export const periodAround = (time) =>
  (PERIODS.find(([period]) => parseFloat(period) * HOUR >= 2 * (Date.now() - Date.parse(time))) ?? PERIODS.at(-1))[0];

/** The start of a day such as `2026-11-01`, or of one some days later. Other text gives nothing. */
export function startOfDay(day, daysLater = 0) {
  const time = new Date(`${day}T00:00`);
  time.setDate(time.getDate() + daysLater);
  return time.getFullYear() >= 1970 && time.getFullYear() <= 9999 ? time : undefined;
}

export const dayOf = (time) => new Date(time - time.getTimezoneOffset() * 60_000).toISOString().slice(0, 10);
