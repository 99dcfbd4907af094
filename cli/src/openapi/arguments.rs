//! An operation's parameters and body, as the arguments of a tool and their places in its request.

use indexmap::IndexMap;
use reins_proto::v1::{BodyFormat, HttpArgument, HttpPlace, HttpStyle, HttpTool};
use serde_json::{Map, Value, json};

use super::names::Names;
use super::schema::{MAX_DESCRIPTION_CHARS, Schemas};
use super::security::{secret_name, sets_authorization};
use super::{Description, Operation, shorten};

/// The model does not choose these.
const IGNORED_HEADERS: [&str; 2] = ["accept", "content-type"];
/// With only these keywords, an object is no more than its properties.
const PLAIN_KEYWORDS: [&str; 9] = [
    "type",
    "properties",
    "required",
    "additionalProperties",
    "allOf",
    "description",
    "title",
    "nullable",
    "default",
];
const MAX_MERGED_DEPTH: usize = 4;

pub struct Arguments<'a> {
    description: &'a Description,
    schemas: Schemas<'a>,
    names: Names,
    properties: Map<String, Value>,
    required: Vec<String>,
    http: HttpTool,
}

impl<'a> Arguments<'a> {
    pub fn new(description: &'a Description, http: HttpTool) -> Self {
        Self {
            description,
            schemas: Schemas::new(description),
            names: Names::default(),
            properties: Map::new(),
            required: Vec::new(),
            http,
        }
    }

    /// The tool's schema, and its request without the URL.
    pub fn finish(mut self) -> Result<(Value, HttpTool), String> {
        // The body's fields were added first, to keep their names. Parameters are listed first.
        let is_in_body =
            |name: &String| self.http.body == *name || self.http.body_arguments.contains(name);
        let (body, parameters): (Vec<_>, Vec<_>) =
            self.properties.into_iter().partition(|(name, _)| is_in_body(name));
        let properties = Map::from_iter(parameters.into_iter().chain(body));
        let mut schema = json!({"type": "object", "properties": properties, "required": self.required, "additionalProperties": false, "$defs": self.schemas.finish()?});
        if let Some(keywords) = schema.as_object_mut() {
            keywords.retain(|keyword, value| {
                keyword == "properties" || (*value != json!([]) && *value != json!({}))
            });
        }
        self.http.arguments.retain(|_, how| *how != HttpArgument::default());
        Ok((schema, self.http))
    }

    /// Adds an argument that the server calls `name`, and returns its own name.
    fn add(
        &mut self,
        name: &str,
        place: &str,
        schema: Value,
        is_required: bool,
        how: HttpArgument,
    ) -> String {
        let own = self.names.of_argument(name, place);
        self.properties.insert(own.clone(), schema);
        self.required.extend(is_required.then(|| own.clone()));
        let name = if own == name { String::new() } else { name.to_owned() };
        self.http.arguments.insert(own.clone(), HttpArgument { name, ..how });
        own
    }

    /// Returns the path, with the arguments' names in its placeholders. `fixed` is the query that
    /// carries credentials.
    pub fn add_parameters(
        &mut self,
        operation: &Operation,
        fixed: &[(String, String)],
    ) -> Result<String, String> {
        let mut parameters = IndexMap::new();
        for parameter in [operation.item, operation.spec]
            .into_iter()
            .filter_map(|it| it["parameters"].as_array())
            .flatten()
        {
            let parameter = self.description.resolve(parameter)?;
            let key = parameter["in"]
                .as_str()
                .zip(parameter["name"].as_str())
                .ok_or("a parameter lacks `name` or `in`")?;
            parameters.insert(key, parameter);
        }
        // Some descriptions tell two operations of one path apart by a fragment.
        let mut pieces = operation.path.split('#').next().unwrap_or_default().split('{');
        let (mut path, mut named) =
            (pieces.next().unwrap_or_default().to_owned(), IndexMap::<&str, String>::new());
        for piece in pieces {
            let (name, rest) = piece.split_once('}').ok_or("its path has a stray `{`")?;
            if !named.contains_key(name) {
                let undeclared = json!({"schema": {"type": "string"}});
                named.insert(
                    name,
                    self.add_parameter(
                        name,
                        "path",
                        parameters.get(&("path", name)).copied().unwrap_or(&undeclared),
                    )?,
                );
            }
            path += &format!("{{{}}}{rest}", named[name]);
        }
        for ((place, name), parameter) in parameters {
            let (header, headers) = (name.to_ascii_lowercase(), &self.http.headers);
            let is_set_otherwise = match place {
                "path" => true,
                "query" => fixed.iter().any(|(fixed, _)| fixed == name),
                "header" => {
                    IGNORED_HEADERS.contains(&&*header)
                        || !reins_tool_registry::may_be_argument(&header)
                        || headers.keys().any(|it| it.eq_ignore_ascii_case(name))
                }
                "cookie" => headers.get("Cookie").is_some_and(|all| {
                    all.split("; ").any(|it| it.starts_with(&format!("{name}=")))
                }),
                _ => {
                    return Err(format!(
                        "the parameter `{name:.80}` is in `{place:.80}`, which is no place"
                    ));
                }
            };
            if !is_set_otherwise {
                self.add_parameter(name, place, parameter)?;
            } else if place == "header" {
                self.fix_header(&header, parameter)?;
            }
        }
        Ok(path)
    }

    /// Configures a header that the description declares but that the model may not set.
    fn fix_header(&mut self, header: &str, parameter: &Value) -> Result<(), String> {
        let schema = self.description.resolve(&parameter["schema"])?;
        let value = match header {
            "idempotency-key" => {
                self.http.idempotency_uuid = schema["format"] == "uuid";
                None
            }
            "accept" => schema["default"]
                .as_str()
                .or(schema["enum"][0].as_str())
                .map(|it| ("Accept", it.to_owned())),
            "authorization" if parameter["required"] == true && !sets_authorization(&self.http) => {
                Some((
                    "Authorization",
                    format!("${{secret:{}}}", secret_name(self.description, header)),
                ))
            }
            _ => None,
        };
        self.http.headers.extend(value.map(|(name, value)| (name.into(), value)));
        Ok(())
    }

    fn add_parameter(
        &mut self,
        name: &str,
        place: &str,
        parameter: &Value,
    ) -> Result<String, String> {
        let content = parameter["content"].as_object().and_then(|all| all.iter().next());
        let source = content.map_or(&parameter["schema"], |(_, media)| &media["schema"]);
        let mut schema = self.schemas.convert(source)?;
        if let (Some(text), Value::Object(keywords)) =
            (parameter["description"].as_str(), &mut schema)
        {
            keywords.insert("description".into(), shorten(text, MAX_DESCRIPTION_CHARS).into());
        }
        let usual =
            if ["path", "header"].contains(&place) { HttpStyle::Simple } else { HttpStyle::Form };
        let mut how = match content {
            Some((media_type, _)) if is_json(media_type) => {
                HttpArgument { style: HttpStyle::Json.into(), ..Default::default() }
            }
            _ => style_of(parameter, usual, self.description.resolve(source)?)?,
        };
        close_if_exploded(&how, &mut schema);
        how.set_place(match place {
            "header" => HttpPlace::Header,
            "cookie" => HttpPlace::Cookie,
            _ => HttpPlace::Unspecified,
        });
        Ok(self.add(name, place, schema, place == "path" || parameter["required"] == true, how))
    }

    pub fn add_body(&mut self, operation: &Operation) -> Result<(), String> {
        let body = self.description.resolve(&operation.spec["requestBody"])?;
        let choices = body["content"].as_object().into_iter().flatten();
        let Some((media_type, media)) = choices.min_by_key(|(media_type, _)| {
            (format_of(media_type), *media_type != "application/json")
        }) else {
            if ["post", "put", "patch"].contains(&operation.method) {
                self.http.set_body_format(BodyFormat::None);
            }
            return Ok(());
        };
        let (format, is_required) = (format_of(media_type), body["required"] == true);
        if media_type.starts_with("multipart/") && format != BodyFormat::Multipart {
            return Err(format!("its body is {media_type:.80}, which is not supported"));
        }
        let is_usual = ["application/json", "application/x-www-form-urlencoded"]
            .contains(&&**media_type)
            || format == BodyFormat::Multipart;
        if !is_usual && !media_type.contains('*') {
            self.http.headers.insert("Content-Type".into(), media_type.clone());
        }
        if format != BodyFormat::Json {
            self.http.set_body_format(format);
        }
        if let Some(object) = self.plain_object(&media["schema"], 0)?
            && format != BodyFormat::Raw
        {
            let mut object = self.schemas.convert(&object)?;
            let properties =
                object["properties"].as_object_mut().map(std::mem::take).unwrap_or_default();
            if !properties.is_empty() {
                return self.add_members(
                    properties,
                    &object["required"],
                    format,
                    &media["encoding"],
                );
            }
        }
        let mut schema = match format {
            BodyFormat::Raw if is_text(media_type) => {
                json!({"type": "string", "description": format!("The content, as {media_type}")})
            }
            BodyFormat::Raw => json!({"type": "string", "format": "attachment"}),
            _ => self.schemas.convert(&media["schema"])?,
        };
        if format == BodyFormat::Multipart && schema.to_string().contains(r#""format":"binary""#) {
            return Err("its multipart body has files, and is not a plain object".into());
        }
        if let (Some(text), Value::Object(keywords)) = (body["description"].as_str(), &mut schema) {
            keywords.entry("description").or_insert(shorten(text, MAX_DESCRIPTION_CHARS).into());
        }
        self.http.body = self.add("body", "body", schema, is_required, HttpArgument::default());
        Ok(())
    }

    fn add_members(
        &mut self,
        properties: Map<String, Value>,
        required: &Value,
        format: BodyFormat,
        encodings: &Value,
    ) -> Result<(), String> {
        for (name, mut schema) in properties {
            let encoding = &encodings[&name];
            let is_styled = ["style", "explode"].iter().any(|key| encoding.get(key).is_some());
            let how = match format {
                BodyFormat::Form | BodyFormat::Multipart if is_styled => {
                    style_of(encoding, HttpStyle::Form, &schema)?
                }
                _ => HttpArgument::default(),
            };
            close_if_exploded(&how, &mut schema);
            if format == BodyFormat::Multipart {
                mark_files(&mut schema);
            }
            let is_required =
                required.as_array().is_some_and(|all| all.iter().any(|it| *it == name));
            let own = self.add(&name, "body", schema, is_required, how);
            self.http.body_arguments.push(own);
        }
        Ok(())
    }

    /// An object that is nothing but its properties, with those of its `allOf` among them.
    fn plain_object(&self, schema: &Value, depth: usize) -> Result<Option<Value>, String> {
        let schema = self.description.resolve(schema)?;
        let Value::Object(keywords) = schema else { return Ok(None) };
        let is_plain = |it: &String| {
            PLAIN_KEYWORDS.contains(&&**it)
                || it.starts_with("x-")
                || ["example", "examples", "xml"].contains(&&**it)
        };
        let is_object = schema["type"].is_null() || schema["type"] == "object";
        let is_closed =
            schema["additionalProperties"].is_null() || schema["additionalProperties"] == false;
        if !is_object || !is_closed || !keywords.keys().all(is_plain) || depth > MAX_MERGED_DEPTH {
            return Ok(None);
        }
        let mut properties = schema["properties"].as_object().cloned().unwrap_or_default();
        let mut required = schema["required"].as_array().cloned().unwrap_or_default();
        for part in schema["allOf"].as_array().into_iter().flatten().take(16) {
            let Some(Value::Object(mut part)) = self.plain_object(part, depth + 1)? else {
                return Ok(None);
            };
            for (name, property) in
                part["properties"].as_object_mut().map(std::mem::take).into_iter().flatten()
            {
                let merged = properties
                    .shift_remove(&name)
                    .filter(|known| *known != property)
                    .map(|known| json!({"allOf": [known, property]}));
                properties.insert(name, merged.unwrap_or(property));
            }
            required.extend(part["required"].as_array().into_iter().flatten().cloned());
        }
        let is_whole = schema["allOf"].as_array().is_none_or(|parts| parts.len() <= 16);
        let declares_all = depth > 0
            || required
                .iter()
                .all(|name| name.as_str().is_some_and(|name| properties.contains_key(name)));
        Ok((is_whole && declares_all)
            .then(|| json!({"properties": properties, "required": required})))
    }
}

fn essence(media_type: &str) -> String {
    media_type.split(';').next().unwrap_or_default().trim().to_ascii_lowercase()
}

fn is_json(media_type: &str) -> bool {
    let essence = essence(media_type);
    essence.ends_with("/json") || essence.ends_with("+json") || essence == "*/*"
}

fn is_text(media_type: &str) -> bool {
    let essence = essence(media_type);
    essence.starts_with("text/")
        || ["xml", "yaml", "ndjson", "graphql"].iter().any(|word| essence.ends_with(word))
}

/// The formats are numbered in the order of preference.
fn format_of(media_type: &str) -> BodyFormat {
    match essence(media_type).as_str() {
        _ if is_json(media_type) => BodyFormat::Json,
        "application/x-www-form-urlencoded" => BodyFormat::Form,
        "multipart/form-data" => BodyFormat::Multipart,
        _ => BodyFormat::Raw,
    }
}

/// The style of a parameter or of a form's field, unless the tool would write the value so anyway.
fn style_of(source: &Value, usual: HttpStyle, schema: &Value) -> Result<HttpArgument, String> {
    let style = match source["style"].as_str() {
        None => usual,
        Some("form") => HttpStyle::Form,
        Some("simple") => HttpStyle::Simple,
        Some("label") => HttpStyle::Label,
        Some("matrix") => HttpStyle::Matrix,
        Some("spaceDelimited") => HttpStyle::SpaceDelimited,
        Some("pipeDelimited") => HttpStyle::PipeDelimited,
        Some("deepObject") => HttpStyle::DeepObject,
        Some(other) => return Err(format!("`{other:.80}` is no style")),
    };
    let explode =
        source["explode"].as_bool().filter(|explode| *explode != (style == HttpStyle::Form));
    let is_scalar =
        ["string", "integer", "number", "boolean"].iter().any(|name| schema["type"] == *name);
    let repeats = style == HttpStyle::Form && explode.is_none() && schema["type"] == "array";
    let is_plain =
        repeats || (is_scalar && ![HttpStyle::Label, HttpStyle::Matrix].contains(&style));
    Ok(if is_plain {
        HttpArgument::default()
    } else {
        HttpArgument { style: style.into(), explode, ..Default::default() }
    })
}

/// Each member of an exploded object is a field of its own, so the model may add none.
fn close_if_exploded(how: &HttpArgument, schema: &mut Value) {
    if let Value::Object(keywords) = schema
        && how.explode.unwrap_or(how.style() == HttpStyle::Form)
        && keywords.contains_key("properties")
    {
        keywords.entry("additionalProperties").or_insert(false.into());
    }
}

/// Has the model name an attachment for a part that is a file, or for each in a list.
fn mark_files(schema: &mut Value) {
    let one = if schema["type"] == "array" { &mut schema["items"] } else { schema };
    if one["format"] == "binary"
        || (one.get("contentMediaType").is_some() && one.get("contentEncoding").is_none())
    {
        *one = json!({"type": "string", "format": "attachment", "description": one["description"].as_str().unwrap_or("A file.")});
    }
}
