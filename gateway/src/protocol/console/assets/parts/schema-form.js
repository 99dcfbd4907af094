// Fields for the properties of a JSON Schema. The server checks the values.

import { h } from "../dom.js";
import { select } from "./widgets.js";

/** `texts` are values to begin with. A value is its own text if it is a string, and JSON otherwise. */
export function schemaForm({ properties, required }, texts = {}) {
  const fields = Object.entries(properties ?? {}).map(([name, property]) => {
    const schema = Object(property);
    const isString = schema.type === "string" || [schema.type].flat().includes("string") || (!schema.type && (schema.enum ?? []).every?.((it) => typeof it === "string"));
    return { name, schema, isString, control: control(name, schema, isString, Object.hasOwn(texts, name) ? texts[name] : "") };
  });
  const given = () => fields.filter(({ control }) => control.value !== "");
  const isRequired = (name) => Array.isArray(required) && required.includes(name);
  return {
    element: h("div.fields", fields.map(({ name, schema, control }) =>
      h("label", h("span", String(schema.title ?? name), isRequired(name) && " *"), control, schema.description && h("small", String(schema.description))))),
    texts: () => Object.fromEntries(given().map(({ name, control }) => [name, control.value])),
    // Parsing the values would round a large number.
    json: () => `{${given().map(({ name, isString, control }) => `${JSON.stringify(name)}:${isString ? JSON.stringify(control.value) : control.value}`)}}`,
  };
}

function control(name, schema, isString, value) {
  const asText = (it) => (isString ? String(it) : JSON.stringify(it));
  const choices = schema.type === "boolean" ? [true, false] : schema.enum;
  const placeholder = schema.default === undefined ? "" : asText(schema.default);
  if (Array.isArray(choices)) return select(name, null, [["", placeholder], ...choices.map((it) => [asText(it), asText(it)])], value);
  const isNumber = ["number", "integer"].includes(schema.type);
  return h("input", { name, value, placeholder: placeholder || (!isString && !isNumber && "JSON"), inputmode: isNumber && "decimal", autocomplete: "off" });
}
