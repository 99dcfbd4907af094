// The console's labels, in English or in Chinese.

import { CHINESE } from "./locales/zh.js";

const SETTING = "reins.language";

export const LANGUAGE = localStorage.getItem(SETTING) ?? (navigator.language.startsWith("zh") ? "zh" : "en");

export function switchLanguage() {
  localStorage.setItem(SETTING, LANGUAGE === "zh" ? "en" : "zh");
  location.reload();
}

export const translate = (english) => (LANGUAGE === "zh" && Object.hasOwn(CHINESE, english) ? CHINESE[english] : english);

/**
 * Translates a template, as in t`${count} step{s}`. In its key, the values are `{0}`, `{1}` and so on.
 * `{s}` and `{y|ies}` follow the number before them. If a value is an element, the result is a list.
 */
export function t(strings, ...values) {
  const pattern = translate(strings.reduce((key, text, at) => `${key}{${at - 1}}${text}`));
  let number;
  const pieces = pattern.split(/\{([\w|]+)\}/).map((piece, at) => {
    if (at % 2 === 0) return piece;
    if (!/^\d+$/.test(piece)) {
      const [many, one = ""] = piece.split("|").reverse();
      return number === 1 ? one : many;
    }
    if (typeof values[piece] !== "number") return values[piece];
    number = values[piece];
    return number.toLocaleString(LANGUAGE);
  });
  return pieces.every((piece) => typeof piece === "string") ? pieces.join("") : pieces;
}

/** Phrases in a row. Those that are false are left out. */
export const listOf = (phrases) => phrases.filter(Boolean).join(t`, `);
