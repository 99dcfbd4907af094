"""Makes arguments that are likely to fit a tool's schema."""

FORMATS = {
    "byte": "YQ==",
    "date": "2030-01-31",
    "date-time": "2030-01-31T09:00:00Z",
    "duration": "P1D",
    "email": "ada@example.com",
    "hostname": "example.com",
    "idn-email": "ada@example.com",
    "idn-hostname": "example.com",
    "ipv4": "192.0.2.1",
    "ipv6": "2001:db8::1",
    "iri": "https://example.com/a",
    "iri-reference": "/a",
    "json-pointer": "/a/0",
    "relative-json-pointer": "1/a",
    "time": "09:00:00",
    "uri": "https://example.com/a?b=c&d",
    "uri-reference": "/a",
    "uri-template": "/a/{b}",
    "uuid": "3fa85f64-5717-4562-b3fc-2c963f66afa6",
}
TEXTS = ["plain", "two words", "a&b=c", "100%25+1"]
# Optional members are left out below this depth, which ends recursive schemas.
DEEPEST = 4


class Generator:
    def __init__(self, root, chance, attachment):
        self.root, self.chance, self.attachment = root, chance, attachment

    def flatten(self, schema):
        """The schema without references, with one of its alternatives, and all of its parts."""
        if not isinstance(schema, dict):
            return {}
        parts = list(schema.get("allOf", []))
        if "$ref" in schema:
            parts.append(self.root["$defs"][schema["$ref"].rsplit("/", 1)[1]])
        for choices in schema.get("oneOf"), schema.get("anyOf"):
            if choices:
                parts.append(self.chance.choice([c for c in choices if c != {"type": "null"}]))
        flat = {k: v for k, v in schema.items() if k not in ("allOf", "anyOf", "oneOf", "$ref")}
        for part in map(self.flatten, parts):
            properties = part.get("properties", {}) | flat.get("properties", {})
            required = part.get("required", []) + flat.get("required", [])
            flat = part | flat | ({"properties": properties} if properties else {})
            flat |= {"required": required} if required else {}
        return flat

    def value(self, schema, depth=0):
        schema = self.flatten(schema) if depth < 2 * DEEPEST else {}
        if "const" in schema:
            return schema["const"]
        if choices := [it for it in schema.get("enum", []) if it is not None]:
            return self.chance.choice(choices)
        kind = schema.get("type", "object" if "properties" in schema else "string")
        match next((it for it in kind if it != "null"), "null") if isinstance(kind, list) else kind:
            case "object":
                properties, required = schema.get("properties", {}), schema.get("required", [])
                optional = [
                    it for it in properties if depth < DEEPEST and self.chance.random() < 0.7
                ]
                names = dict.fromkeys(required + optional)
                return {it: self.value(properties.get(it, {}), depth + 1) for it in names}
            case "array":
                count = min(max(schema.get("minItems", 0), 2), schema.get("maxItems", 2))
                count = count if depth <= DEEPEST else schema.get("minItems", 0)
                return [self.value(schema.get("items", {}), depth + 1) for _ in range(count)]
            case "integer" | "number":
                least = schema.get("minimum", schema.get("exclusiveMinimum", 0) + 1)
                return min(least + self.chance.randrange(5), schema.get("maximum", least + 5))
            case "boolean":
                return self.chance.random() < 0.5
            case "string" if schema.get("format") == "attachment":
                return self.attachment
            case "string":
                text = FORMATS.get(schema.get("format"), self.chance.choice(TEXTS))
                return text.ljust(schema.get("minLength", 0), "x")[: schema.get("maxLength")]
        return None
