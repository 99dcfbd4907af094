// The English labels that the console's source holds, by the keys under which they are translated.

import { readFile, readdir } from "node:fs/promises";
import { parse } from "espree";

export const ASSETS = new URL("../../gateway/src/protocol/console/assets/", import.meta.url);
const PROTOS = new URL("../../proto/reins/v1/", import.meta.url);

/** The enums whose values `words` puts on a page. */
const ENUMS = [
  "AlertState", "ApprovalPolicy", "CallStatus", "Conclusion", "DeliveryState", "Effect", "Ending", "ExperimentState", "FilterAction", "Finding",
  "Grade", "Origin", "ReleaseState", "RunState", "ScheduleOutcome", "ToolSource",
];

async function readAll(folder, extension) {
  const names = (await readdir(folder, { recursive: true })).filter((name) => name.endsWith(extension));
  return Promise.all(names.map((name) => readFile(new URL(name, folder), "utf8")));
}

function* templates(node) {
  if (node?.type === "TaggedTemplateExpression" && node.tag.name === "t") {
    yield node.quasi.quasis.map(({ value }) => value.cooked).reduce((key, text, at) => `${key}{${at - 1}}${text}`);
  }
  if (typeof node === "object") for (const child of Object.values(node ?? {})) yield* templates(child);
}

export async function labels() {
  const sources = await readAll(ASSETS, ".js");
  const written = sources.flatMap((source) => [...templates(parse(source, { ecmaVersion: "latest", sourceType: "module" }))]);
  const protos = (await readAll(PROTOS, ".proto")).join("\n");
  const values = ENUMS.flatMap((name) => {
    const [, body] = new RegExp(`^enum ${name} \\{([^]*?)^\\}`, "m").exec(protos);
    const prefix = name.replace(/\B[A-Z]/g, "_$&").length + 1;
    return [...body.matchAll(/^ +([A-Z_]+) = [1-9]/gm)].map(([, value]) => value[prefix] + value.slice(prefix + 1).replaceAll("_", " ").toLowerCase());
  });
  return new Set([...written, ...values]);
}
