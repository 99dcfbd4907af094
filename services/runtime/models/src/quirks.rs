//! How servers depart from the protocol that they speak.
//!
//! A quirk is a change to the request that some server needs. Reins knows of it from [`SERVERS`] or
//! [`MODELS`], or learns of it from an error in [`ERRORS`]. The errors matter most, since a proxy
//! can hide both the server's address and the model's name.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use url::Url;

use self::Quirk::*;

/// Journals record a quirk by its position here, so a new one goes at the end.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Quirk {
    /// Name the output limit `max_tokens`.
    MaxTokens,
    NoStreamOptions,
    /// Do not ask for encrypted reasoning.
    NoEncryptedReasoning,
    /// Turn thinking off with `between_tools`, not with `disabled`.
    ThinksBetweenTools,
    /// Thinking cannot be turned off, so ask for the least.
    AlwaysThinks,

    /// Give each call an id of nine letters and digits.
    ShortIds,
    /// Put an assistant's message before any user's message that does not follow one.
    AlternatingRoles,
    /// Beside calls, send an empty `content` and not null.
    NoNullContent,
    /// Give every assistant message a `reasoning_content`. Another model's messages lack it.
    FillReasoning,
    /// Give every step's calls a thought signature.
    FillSignatures,
    /// The server takes no text such as `<|im_start|>` for a part of its chat template, and lets no
    /// part of that into a reply.
    HidesTemplate,

    /// Replace each `$ref` in a schema with its target.
    InlineReferences,
    /// Keep schemas to the few keywords that every server knows.
    PlainSchemas,
    /// Declare only parameters whose names are letters, digits, `_`, `.` and `-`.
    PlainNames,
    /// Cut the descriptions of tools to 1,024 characters.
    ShortDescriptions,

    // These are remedies for one prompt, and say nothing about the next.
    /// Declare only the simplest parameters, and give the rest of each schema as text.
    BareSchemas,
    /// Send no provider data.
    DropEchoes,
    /// Add a message that asks the model to answer.
    AskForAnswer,
    /// Leave out the caller's temperature, `top_p` and penalties.
    NoSampling,
}

/// The servers that are known by the end of their address, with their names in OpenTelemetry.
const SERVERS: &[(&str, &str, &[Quirk])] = &[
    (".openai.com", "openai", &[HidesTemplate]),
    (".azure.com", "azure.ai.openai", &[]),
    ("aiplatform.googleapis.com", "gcp.vertex_ai", &[]),
    (".googleapis.com", "gcp.gemini", &[]),
    (".deepseek.com", "deepseek", &[MaxTokens, HidesTemplate]),
    (".mistral.ai", "mistral_ai", &[MaxTokens, NoStreamOptions]),
    (".groq.com", "groq", &[]),
    (".x.ai", "x_ai", &[HidesTemplate]),
    (".aliyuncs.com", "dashscope", &[MaxTokens]),
    ("openrouter.ai", "openrouter", &[MaxTokens]),
    ("ollama.com", "ollama", &[MaxTokens]),
    (":11434", "ollama", &[MaxTokens]),
];

/// Parts of a model's name. A family keeps its quirks on any server.
const MODELS: &[(&[&str], &[Quirk])] = &[
    (&["claude", "gemini", "gpt-4", "gpt-5", "gpt-6"], &[HidesTemplate]),
    (&["claude"], &[PlainNames]),
    (&["gpt-4"], &[NoEncryptedReasoning]),
    (&["claude-sonnet-5-5"], &[ThinksBetweenTools]),
    (&["claude-opus-5-5", "claude-opus-5-6", "claude-sonnet-5-6"], &[AlwaysThinks]),
    (&["claude-fable", "claude-mythos"], &[AlwaysThinks]),
    (&["gemini"], &[PlainSchemas]),
    // Mistral, Ministral, Codestral, Devstral, Magistral, Mixtral, Pixtral and Voxtral.
    (&["stral", "xtral"], &[ShortIds, AlternatingRoles]),
    (&["gemma"], &[AlternatingRoles]),
    // They write an argument as a string of JSON if its schema is behind a reference.
    (&["qwen", "qwq", "glm"], &[InlineReferences]),
];

/// Words of an error, in lower case, and what to try after it, in order. The first row counts that
/// has one of its first words in the error, and one of its second words if it has any.
const ERRORS: &[(&[&str], &[&str], &[Quirk])] = &[
    (&["temperature", "top_p", "_penalty"], &[], &[NoSampling]),
    (&["bound to a different conversation", "invalid `signature`"], &[], &[DropEchoes]),
    (&["invalid_encrypted_content", "items are not persisted"], &[], &[DropEchoes]),
    (&["encrypted content", "encrypted_content", "include"], UNWANTED, &[NoEncryptedReasoning]),
    (&["reasoning_content", "reasoning_details", "extra_content"], UNWANTED, &[DropEchoes]),
    (&["reasoning_content"], &[], &[FillReasoning]),
    (&["thought_signature"], &[], &[FillSignatures]),
    (&["between_tools"], &["disabled"], &[ThinksBetweenTools, AlwaysThinks]),
    (&["thinking"], &["disabled", "between_tools"], &[AlwaysThinks]),
    (&["use 'max_completion_tokens'"], &[], &[]),
    (&["max_completion_tokens"], UNWANTED, &[MaxTokens]),
    (&["stream_options"], &[], &[NoStreamOptions]),
    (&["tool call id", "tool_call_id", "tool_use_id", ".id"], ID_RULES, &[ShortIds]),
    (&["unexpected role", "roles must alternate", "expected last role"], &[], &[AlternatingRoles]),
    (&["content"], &["<nil>", "required field", "must not be null", "got null"], &[NoNullContent]),
    (&["description"], &["too long", "string_above_max_length"], &[ShortDescriptions]),
    (&["property keys should match"], &[], &[PlainNames, BareSchemas]),
    (SCHEMA_WORDS, &[], &[PlainSchemas, BareSchemas]),
];
const UNWANTED: &[&str] = &[
    "unsupported",
    "not supported",
    "not permitted",
    "not allowed",
    "extra_forbidden",
    "unknown",
    "unrecognized",
];
const ID_RULES: &[&str] = &["length", "pattern", "a-z", "too long", "unique", "duplicate"];
const SCHEMA_WORDS: &[&str] = &[
    "schema",
    "invalid_function_parameters",
    "function.parameters",
    "function_declarations",
    "functiondeclaration",
];

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Quirks(u32);

impl Quirks {
    pub fn has(self, quirk: Quirk) -> bool {
        self.0 & (1 << quirk as u32) != 0
    }

    pub fn with(self, quirk: Quirk) -> Self {
        Self(self.0 | 1 << quirk as u32)
    }

    /// These and the first of `remedies` that is not among them yet, if there is one.
    pub fn with_next(self, remedies: &[Quirk]) -> Option<Self> {
        remedies.iter().find(|quirk| !self.has(**quirk)).map(|quirk| self.with(*quirk))
    }
}

/// What is known of one model on one server.
#[derive(Debug)]
pub(crate) struct Profile {
    pub provider: Option<&'static str>,
    /// Those that its address and name give.
    known: Quirks,
    quirks: AtomicU32,
}

impl Profile {
    pub fn new(url: &Url, model: &str) -> Self {
        let (host, model) = (url.host_str().unwrap_or_default(), model.to_ascii_lowercase());
        let port = format!(":{}", url.port().unwrap_or_default());
        let server = SERVERS.iter().find(|(end, ..)| host.ends_with(end) || port == *end);
        let families = MODELS.iter().filter(|(names, _)| names.iter().any(|it| model.contains(it)));
        let quirks = families.map(|row| row.1).chain(server.map(|row| row.2)).flatten().copied();
        let quirks = quirks.fold(Quirks::default(), Quirks::with);
        Self { provider: server.map(|row| row.1), known: quirks, quirks: quirks.0.into() }
    }

    pub fn quirks(&self) -> Quirks {
        Quirks(self.quirks.load(Relaxed))
    }

    /// Those of `quirks` that were learnt from errors, as a journal records them.
    pub fn changes(&self, quirks: Quirks) -> u32 {
        quirks.0 & !self.known.0
    }

    pub fn with_changes(&self, changes: u32) -> Quirks {
        Quirks(self.known.0 | changes)
    }

    /// Keeps the quirks with which a request has succeeded, so that the next need not fail first.
    pub fn learn(&self, quirks: Quirks) {
        let passing = [BareSchemas, DropEchoes, AskForAnswer, NoSampling];
        let passing = passing.into_iter().fold(Quirks::default(), Quirks::with);
        self.quirks.fetch_or(quirks.0 & !passing.0, Relaxed);
    }
}

/// What to try after a server has rejected a request with `error`, which is in lower case.
pub(crate) fn remedies(error: &str) -> &'static [Quirk] {
    let says = |words: &[&str]| words.is_empty() || words.iter().any(|word| error.contains(word));
    ERRORS.iter().find(|(first, second, _)| says(first) && says(second)).map_or(&[], |row| row.2)
}

#[test]
fn vertex_is_told_from_gemini_by_its_address() {
    let provider = |url: &str| Profile::new(&url.parse().unwrap(), "gemini").provider;
    assert_eq!(
        provider("https://europe-west4-aiplatform.googleapis.com/v1"),
        Some("gcp.vertex_ai")
    );
    assert_eq!(provider("https://generativelanguage.googleapis.com/v1beta"), Some("gcp.gemini"));
}
