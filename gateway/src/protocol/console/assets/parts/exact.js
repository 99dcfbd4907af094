// Arguments, results and prompts, exactly as they are, apart from the indentation of JSON.

import { fill, h } from "../dom.js";
import { t } from "../i18n.js";

/** Longer text is shown on request, so that one huge result cannot stall the page. */
const SHOWN_AT_ONCE = 20_000;
/** Longer JSON is not indented. */
const MAX_INDENTED = 500_000;

/** Characters that show as nothing, or that reorder their neighbours. */
const INVISIBLE = /((?![\n\t\r])[\p{Cc}\p{Cf}\p{Zl}\p{Zp}\p{Default_Ignorable_Code_Point}])/u;

export function exact(text, shownAtOnce = SHOWN_AT_ONCE) {
  const block = h("pre.exact", { tabindex: 0 });
  const showAll = () => {
    const pieces = (text.length <= MAX_INDENTED && jsonPieces(text)) || [["text", text]];
    fill(block);
    for (const [kind, piece] of pieces) block.append(h(`span.${kind}`, reveal(piece)));
    return block;
  };
  if (text.length <= shownAtOnce) return showAll();
  const more = h("button", { onclick: () => showAll().focus() }, t`Show ${text.length - shownAtOnce} more character{s}`);
  return fill(block, reveal(text.slice(0, shownAtOnce)), "\n", more);
}

function reveal(text) {
  const name = (character) => `U+${character.codePointAt(0).toString(16).toUpperCase().padStart(4, "0")}`;
  const parts = document.createDocumentFragment();
  text.split(INVISIBLE).forEach((part, at) => parts.append(at % 2 ? h("mark", { title: t`An invisible character` }, name(part)) : part));
  return parts;
}

/**
 * Splits JSON into indented `[kind, text]` pieces, or gives null for other text. The pieces are the
 * text's own, since parsing would round large numbers and hide a repeated key. Only escapes such as
 * `\u8336` are decoded, in which many programs write all that is not ASCII.
 */
function jsonPieces(text) {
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
