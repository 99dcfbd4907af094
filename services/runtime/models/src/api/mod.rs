//! The protocols of model servers. Each has a `request` that it writes and a `stream` that it reads.

mod anthropic;
mod chat;
mod history;
mod parts;
mod responses;
mod schema;
mod transcript;

use std::sync::Arc;

use reins_proto::v1::{Attachment, ProviderData, ToolOffer};
use serde::Deserialize;
use serde_json::value::RawValue;

pub(crate) use self::history::without_template_tokens;
pub(crate) use self::schema::Schemas;
use crate::Message;
use crate::endpoint::Endpoint;
use crate::fault::Fault;
use crate::json::Body;
use crate::partial::PartialReply;
use crate::quirks::{Quirk, Quirks};
use crate::{Media, Model, Prompt, rejection};

const SHORT_DESCRIPTION_CHARS: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Api {
    Chat,
    Responses,
    Anthropic,
}

impl Api {
    pub fn name(self) -> &'static str {
        match self {
            Api::Chat => "openai-chat",
            Api::Responses => "openai-responses",
            Api::Anthropic => "anthropic",
        }
    }

    pub fn path(self) -> &'static str {
        match self {
            Api::Chat => "/chat/completions",
            Api::Responses => "/responses",
            Api::Anthropic => "/messages",
        }
    }

    pub fn dialect(self) -> Box<dyn Dialect> {
        match self {
            Api::Chat => Box::<chat::Chat>::default(),
            Api::Responses => Box::<responses::Responses>::default(),
            Api::Anthropic => Box::<anthropic::Anthropic>::default(),
        }
    }
}

/// One attempt in one protocol, without I/O.
pub(crate) trait Dialect: Send {
    /// The request's body. `partial` is empty unless the server paused its reply.
    fn body(
        &mut self,
        request: &Request<'_>,
        partial: &PartialReply,
    ) -> serde_json::Result<Vec<u8>>;

    /// Adds the data of one server-sent event to the partial.
    fn event(&mut self, data: &str, partial: &mut PartialReply) -> Result<Progress, Fault>;

    /// Reads a successful response that is not a stream.
    fn whole(&mut self, body: &str, _: &mut PartialReply) -> Result<(), Fault> {
        Err(rejection::in_stream(body).remedy("Check that the server can stream its replies"))
    }

    /// What the server will want back with this reply, as JSON.
    fn provider_data(&mut self, partial: &PartialReply) -> serde_json::Result<Option<String>>;
}

/// What an event meant for the stream.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Progress {
    /// It only kept the connection alive.
    None,
    Some,
    /// It was the last.
    Done,
}

/// What one attempt asks.
pub(crate) struct Request<'a> {
    pub endpoint: &'a Endpoint,
    pub prompt: &'a Prompt<'a>,
    pub output_limit: Option<i64>,
    pub quirks: Quirks,
    media: &'a Media,
    /// The attachments whose content the model is shown.
    shown: Vec<&'a Attachment>,
}

impl<'a> Request<'a> {
    pub fn new(
        model: &'a Model,
        endpoint: &'a Endpoint,
        prompt: &'a Prompt<'a>,
        quirks: Quirks,
    ) -> Self {
        let (media, output_limit) = (&model.media, model.output_limit(prompt));
        let shown =
            if prompt.contents.is_some() { media.shown(prompt.messages) } else { Vec::new() };
        Self { endpoint, prompt, output_limit, quirks, media, shown }
    }

    /// Marks provider data as this model's.
    pub fn mark(&self, data: String) -> ProviderData {
        ProviderData { source: self.endpoint.source.clone(), data }
    }

    /// The message's provider data, if it came from this model.
    fn echo<T: Deserialize<'a>>(&self, message: &'a Message) -> Option<T> {
        let ProviderData { source, data } = message.provider_data.as_deref()?;
        let wanted = *source == self.endpoint.source && !self.quirks.has(Quirk::DropEchoes);
        wanted.then(|| serde_json::from_str(data).ok())?
    }

    /// The tool's schema, as this server accepts it.
    fn schema(&self, tool: &ToolOffer) -> Arc<RawValue> {
        self.endpoint.schemas.adapted(&tool.parameters, self.quirks)
    }

    fn description<'t>(&self, tool: &'t ToolOffer) -> &'t str {
        let cut = self
            .quirks
            .has(Quirk::ShortDescriptions)
            .then(|| tool.description.char_indices().nth(SHORT_DESCRIPTION_CHARS));
        cut.flatten().map_or(&tool.description, |(end, _)| &tool.description[..end])
    }

    /// A body with the fields that all protocols share, and room for the prompt.
    fn body(&self) -> serde_json::Result<Body<'a>> {
        let messages =
            self.prompt.messages.iter().map(|m| m.content.text().len() + m.note.text().len() + 160);
        let tools =
            self.prompt.tools.iter().map(|t| t.description.len() + t.parameters.len() + 128);
        let bytes = self.prompt.instructions.len() + messages.chain(tools).sum::<usize>();
        let mut body = Body::new(&self.endpoint.body, bytes + bytes / 8 + 256);
        body.field("model", &self.endpoint.model)?;
        body.field("stream", true)?;
        if !self.quirks.has(Quirk::NoSampling) {
            let sampling = self.prompt.sampling;
            body.optional("temperature", sampling.temperature)?;
            body.optional("top_p", sampling.top_p)?;
            if self.endpoint.api == Api::Chat {
                body.optional("presence_penalty", sampling.presence_penalty)?;
                body.optional("frequency_penalty", sampling.frequency_penalty)?;
            }
        }
        Ok(body)
    }
}
