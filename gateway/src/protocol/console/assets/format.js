// Numbers, times and names as people read them.

import { LANGUAGE, t, translate } from "./i18n.js";

const NONE = "–";
const UNITS = [["day", 86400], ["hour", 3600], ["minute", 60]];
const relative = new Intl.RelativeTimeFormat(LANGUAGE, { style: "long" });
/** English leaves the order of day and month to the browser's region. */
export const DATE_LOCALE = navigator.language.startsWith(LANGUAGE) ? navigator.language : LANGUAGE;

const orNone = (format) => (value) => (Number.isFinite(value) ? format(value) : NONE);
const number = (options) => orNone(new Intl.NumberFormat(LANGUAGE, options).format);

export const count = number({ maximumFractionDigits: 1 });
export const compact = number({ notation: "compact", maximumSignificantDigits: 3 });
export const percent = orNone((value) => `${(value * 100).toFixed(1)}%`);

/** Three significant digits, or more if it is whole, as on the command line. Prices have no currency. */
export const amount = orNone((value) => {
  const decimals = Number.isInteger(value) ? 0 : 2 - Math.floor(Math.log10(Math.abs(value)));
  return value.toFixed(Math.min(Math.max(decimals, 0), 8));
});

export const bytes = (size) => (size < 1024 ? `${size} B` : size < 2 ** 20 ? `${count(size / 1024)} KiB` : `${count(size / 2 ** 20)} MiB`);

export const duration = orNone((millis) => {
  const seconds = Math.round(millis / 1000);
  if (millis < 1) return millis > 0 ? "<1 ms" : "0 ms";
  if (millis < 999.5) return `${Math.round(millis)} ms`;
  if (seconds < 60) return `${Number((millis / 1000).toPrecision(3))} s`;
  if (seconds < 3600) return `${Math.floor(seconds / 60)} min ${seconds % 60} s`;
  return `${Math.floor(seconds / 3600)} h ${Math.floor(seconds / 60) % 60} min`;
});

/** The length of a protobuf Duration, such as "1.5s". */
export const millis = (text) => parseFloat(text ?? "0") * 1000;

export const tokens = (usage) => (usage ? usage.inputTokens + usage.outputTokens : 0);

/** The style `long` also names the time zone. */
export const dateTime = (time, timeStyle = "medium") => new Date(time).toLocaleString(DATE_LOCALE, { dateStyle: "medium", timeStyle });

export function ago(time) {
  const seconds = (new Date(time) - Date.now()) / 1000;
  const [unit, length] = UNITS.find(([, length]) => Math.abs(seconds) >= length) ?? [];
  if (unit) return relative.format(Math.round(seconds / length), unit);
  return seconds > 1 ? t`within a minute` : t`just now`;
}

/** An enum's value or a field's name in words: `RUN_STATE_QUEUED` becomes "Queued". */
export function words(name) {
  const prefix = /^([A-Z]+_(STATE|STATUS|ACTION|OUTCOME|SOURCE|POLICY)|ENDING|ORIGIN|GRADE|CONCLUSION|FINDING|EFFECT)_/;
  return translate(capital(name.replace(prefix, "").replaceAll("_", " ").toLowerCase()));
}

const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);

/** An error's message as a sentence. A field's name at its start keeps its spelling. */
export const sentence = (text) => text.replace(/^[a-z]+ /, capital) + (/[.!?。]$/.test(text) ? "" : ".");

export const oneLine = (text) => text.slice(0, 300).replace(/\s+/g, " ").trim();

/** How long a run was at work. One that an earlier release stored has only its start and its end. */
export const runningTime = (run) => (run.runningTime ? millis(run.runningTime) : Date.parse(run.endTime) - Date.parse(run.createTime));

/** The end of an id, which is the part that differs between neighbours. */
export const shortId = (id) => id.slice(-8);

/**
 * The measures of experiments and of online quality, by their names in the API. `runsOf` counts
 * the runs behind a `Quality`'s value, where those are not all of them.
 */
export const METRICS = {
  completion_rate: { field: "completionRate", label: t`Task completion`, format: percent, runsOf: (row) => row.passed + row.failed },
  tool_accuracy: { field: "toolAccuracy", label: t`Tool accuracy`, format: percent },
  output_quality: { field: "outputQuality", label: t`Output quality`, format: percent, runsOf: (row) => row.outputQualityRuns },
  security_hit_rate: { field: "securityHitRate", label: t`Filter hits`, format: percent },
  feedback: { field: "feedback", label: t`Feedback`, format: percent, runsOf: (row) => row.feedbackRuns },
  mean_turns: { field: "meanTurns", label: t`Steps`, format: amount },
  mean_tokens: { field: "meanTokens", label: t`Tokens`, format: amount },
  mean_cost: { field: "meanCost", label: t`Cost`, format: amount },
  mean_seconds: { field: "meanSeconds", label: t`Seconds`, format: amount },
};
