// Numbers, times and names as people read them.

const NONE = "–";
const UNITS = [["day", 86400], ["hour", 3600], ["minute", 60]];
const relative = new Intl.RelativeTimeFormat("en", { style: "long" });
const orNone = (format) => (value) => (Number.isFinite(value) ? format(value) : NONE);

export const count = orNone((value) => value.toLocaleString("en", { maximumFractionDigits: 1 }));
export const compact = orNone((value) => value.toLocaleString("en", { notation: "compact", maximumSignificantDigits: 3 }));
export const percent = orNone((value) => `${Math.round(value * 1000) / 10}%`);
export const plural = (value, noun, nouns = `${noun}s`) => `${count(value)} ${value === 1 ? noun : nouns}`;

/** Prices are in whatever currency the Models were given, so there is no symbol. */
export const cost = orNone((value) => {
  const size = Math.abs(value);
  if (size < 0.0001) return value.toLocaleString("en", { maximumSignificantDigits: 1 });
  const digits = size < 1 ? 4 : 2;
  return value.toLocaleString("en", { minimumFractionDigits: digits, maximumFractionDigits: digits });
});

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

export const dateTime = (time) => new Date(time).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "medium" });

export function ago(time) {
  const seconds = (new Date(time) - Date.now()) / 1000;
  const [unit, length] = UNITS.find(([, length]) => Math.abs(seconds) >= length) ?? [];
  if (unit) return relative.format(Math.round(seconds / length), unit);
  return seconds > 1 ? "within a minute" : "just now";
}

/** An enum's value or a field's name in words: `RUN_STATE_QUEUED` becomes "Queued". */
export function words(name) {
  const prefix = /^(RUN_STATE|ENDING|ORIGIN|CALL_STATUS|GRADE|CONCLUSION|EXPERIMENT_STATE|ALERT_STATE|FILTER_ACTION)_/;
  return capital(name.replace(prefix, "").replaceAll("_", " ").toLowerCase());
}

export const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);

/** An error's message as a sentence. A field's name at its start keeps its spelling. */
export const sentence = (text) => text.replace(/^[a-z]+ /, capital) + (/[.!?。]$/.test(text) ? "" : ".");

export const oneLine = (text) => text.slice(0, 300).replace(/\s+/g, " ").trim();

/** The end of an id, which is the part that differs between neighbours. */
export const shortId = (id) => id.slice(-8);

/** The measures of experiments and of online quality, by their names in the API. */
export const METRICS = {
  completion_rate: { field: "completionRate", label: "Task completion", format: percent },
  tool_accuracy: { field: "toolAccuracy", label: "Tool accuracy", format: percent },
  output_quality: { field: "outputQuality", label: "Output quality", format: percent },
  security_hit_rate: { field: "securityHitRate", label: "Filter hits", format: percent },
  feedback: { field: "feedback", label: "Feedback", format: percent },
  mean_turns: { field: "meanTurns", label: "Steps", format: count },
  mean_tokens: { field: "meanTokens", label: "Tokens", format: compact },
  mean_cost: { field: "meanCost", label: "Cost", format: cost },
  mean_seconds: { field: "meanSeconds", label: "Time", format: (seconds) => duration(seconds * 1000) },
};

/**
 * Splits JSON into indented `[kind, text]` pieces, or gives null for other text. The pieces are the
 * text's own, since parsing would round large numbers and hide a repeated key. Only escapes such as
 * `\u8336` are decoded, in which many programs write all that is not ASCII.
 */
export function jsonPieces(text) {
  try {
    if (typeof JSON.parse(text) !== "object") return null;
  } catch {
    return null;
  }
  const found = text.match(/"(?:[^"\\]|\\.)*"|\{\s*\}|\[\s*\]|[{}[\],:]|[^\s{}[\],:"]+/g);
  let depth = 0;
  const newLine = () => `\n${"  ".repeat(Math.min(depth, 20))}`;
  return found.map((piece, at) => {
    if (piece === "{" || piece === "[") depth += 1;
    if (piece === "}" || piece === "]") depth -= 1;
    if (["{", "[", ","].includes(piece)) return ["mark", piece + newLine()];
    if (["}", "]"].includes(piece)) return ["mark", newLine() + piece];
    if (piece === ":") return ["mark", ": "];
    return [found[at + 1] === ":" ? "key" : piece.startsWith('"') ? "string" : "literal", piece.replace(/(?:\\u(?!00[0-7])\w{4})+|\\./g, decode)];
  });
}

function decode(escapes) {
  const text = escapes.length >= 6 && JSON.parse(`"${escapes}"`);
  return text && text.isWellFormed() ? text : escapes;
}
