// Images and files: showing those of a message, and uploading new ones.

import { call } from "../api.js";
import { fill, h } from "../dom.js";
import { bytes } from "../format.js";
import { t } from "../i18n.js";
import { Problem, action } from "./action.js";

const IMAGES = ["image/png", "image/jpeg", "image/webp", "image/gif"];
const TEXT_FILE = /\.(txt|md|csv|tsv|json|jsonl|log|yaml|yml)$/i;
/** The default limit of a request is 16 MiB, and JSON writes three bytes as four. */
const MAX_BYTES = 12 * 2 ** 20 - 4096;

export const ACCEPTED = [...IMAGES, ".pdf", ".txt", ".md", ".csv", ".tsv", ".json", ".jsonl", ".log", ".yaml", ".yml"].join(",");

/** `runId` is a run of their conversation, by which another user's attachments can be read. */
export function attachmentList(attachments, runId, signal) {
  return attachments?.length > 0 && h("ul.attachments", attachments.map((attachment) => item(attachment, runId, signal)));
}

function item({ id, name, mediaType, size }, runId, signal) {
  const [preview, problem] = [h("div"), new Problem()];
  const isImage = IMAGES.includes(mediaType);
  let url;
  async function read() {
    if (url) return;
    const { attachment } = await call("RunService/GetAttachment", { id, runId }, signal);
    const content = attachment.text || Uint8Array.from(atob(attachment.data), (character) => character.charCodeAt(0));
    // Anything but an image has a type that a browser only saves, and never runs.
    url = URL.createObjectURL(new Blob([content], { type: isImage ? mediaType : "application/octet-stream" }));
    signal.addEventListener("abort", () => URL.revokeObjectURL(url));
    fill(preview, isImage && h("img", { src: url, alt: name }));
  }
  const save = () => read().then(() => h("a", { href: url, download: name || id }).click());
  if (isImage) read().catch((error) => signal.aborted || problem.show(error));
  const button = action("button.small", [h("bdi", name || id), h("small", bytes(size))], save, problem);
  button.title = t`Save the file`;
  return h("li", preview, button, problem.element);
}

/** Stores a file, and gives the reference that a message carries. */
export async function upload(file) {
  if (file.size > MAX_BYTES) throw new Error(t`${file.name} has ${bytes(file.size)}, and the console sends at most 12 MiB`);
  const content = TEXT_FILE.test(file.name) ? { text: await read(file, "readAsText") } : { data: (await read(file, "readAsDataURL")).split(",").pop() };
  return (await call("RunService/CreateAttachment", { attachment: { name: file.name, ...content } })).attachment;
}

function read(file, method) {
  return new Promise((resolve, reject) => {
    const reader = Object.assign(new FileReader(), { onload: () => resolve(reader.result), onerror: () => reject(reader.error) });
    reader[method](file);
  });
}
