// A resource's settings, for reading. They are changed through files.

import { h } from "../dom.js";
import { t } from "../i18n.js";
import { exact } from "./exact.js";
import { code, prose, table } from "./widgets.js";

/** The settings that are given, by their keys in a file, each as text. */
function settingsOf(spec) {
  const given = Object.entries(withoutDefaults(spec ?? {}) ?? {});
  return new Map(given.map(([key, value]) => [key.replace(/[A-Z]/g, (letter) => `_${letter.toLowerCase()}`), typeof value === "string" ? value : JSON.stringify(value)]));
}

/** A zero stays, since a limit of zero is a setting. */
function withoutDefaults(value) {
  if (Array.isArray(value)) return value.length > 0 ? value.map((item) => withoutDefaults(item) ?? item) : undefined;
  if (value?.constructor !== Object) return value === "" || value === false || /^[A-Z_]+_UNSPECIFIED$/.test(value) ? undefined : value;
  const entries = Object.entries(value).map(([key, inner]) => [key, withoutDefaults(inner)]).filter(([, inner]) => inner !== undefined);
  return entries.length > 0 ? Object.fromEntries(entries) : undefined;
}

const show = (text) => (text === undefined ? h("span.faint", t`Not set`) : /^\{"|^\[\{/.test(text) ? exact(text) : prose(text));

export function settingsTable(spec) {
  return table([[t`Setting`, ([key]) => code(key)], [t`Value`, ([, text]) => show(text), "text"]], [...settingsOf(spec)]);
}

/** The settings in which a draft differs from what is applied. */
export function changesTable(applied, draft) {
  const [before, after] = [settingsOf(applied), settingsOf(draft)];
  const keys = [...new Set([...before.keys(), ...after.keys()])].filter((key) => before.get(key) !== after.get(key));
  return table([[t`Setting`, code], [t`Applied`, (key) => show(before.get(key)), "half"], [t`Draft`, (key) => show(after.get(key)), "half"]], keys);
}
