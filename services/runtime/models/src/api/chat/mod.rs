//! OpenAI's Chat Completions, and the many servers that imitate it.

mod calls;
mod content;
mod request;
mod stream;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use self::calls::Calls;
use self::content::Content;
use super::{Dialect, Progress, Request};
use crate::fault::Fault;
use crate::partial::PartialReply;
use crate::quirks::Quirk;

#[derive(Default)]
pub(super) struct Chat {
    reasoning_content: Option<String>,
    reasoning: String,
    reasoning_details: Vec<Map<String, Value>>,
    extra_content: Option<Box<RawValue>>,
    content: Content,
    calls: Calls,
}

/// The provider data of this API: fields to send back under the names with which they came.
/// `T` is raw JSON, owned or borrowed.
#[derive(Clone, Deserialize, Serialize)]
struct Echo<T> {
    #[serde(skip_serializing_if = "Option::is_none")]
    reasoning_content: Option<T>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reasoning: Option<T>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reasoning_details: Option<T>,
    #[serde(skip_serializing_if = "Option::is_none")]
    extra_content: Option<T>,
    /// The `extra_content` of each call.
    #[serde(skip_serializing_if = "Option::is_none")]
    calls: Option<Vec<Option<T>>>,
}

impl<T> Echo<T> {
    const NONE: Echo<T> = Echo {
        reasoning_content: None,
        reasoning: None,
        reasoning_details: None,
        extra_content: None,
        calls: None,
    };
}

impl Dialect for Chat {
    fn body(&mut self, request: &Request<'_>, _: &PartialReply) -> serde_json::Result<Vec<u8>> {
        self.content.may_begin_inside = !request.quirks.has(Quirk::HidesTemplate);
        request::body(request)
    }

    fn event(&mut self, data: &str, partial: &mut PartialReply) -> Result<Progress, Fault> {
        if data == "[DONE]" {
            self.end(partial);
            return Ok(Progress::Done);
        }
        self.chunk(data, false, partial).map(|()| Progress::Some)
    }

    fn whole(&mut self, body: &str, partial: &mut PartialReply) -> Result<(), Fault> {
        self.chunk(body, true, partial)
    }

    fn provider_data(&mut self, _: &PartialReply) -> serde_json::Result<Option<String>> {
        fn raw(value: Option<impl Serialize>) -> serde_json::Result<Option<Box<RawValue>>> {
            value.map(|value| serde_json::value::to_raw_value(&value)).transpose()
        }

        let details = Some(&self.reasoning_details).filter(|details| !details.is_empty());
        // OpenRouter's `reasoning` only repeats the text of its details.
        let reasoning = Some(&self.reasoning).filter(|text| !text.is_empty() && details.is_none());
        let echo = Echo {
            reasoning_content: raw(self.reasoning_content.as_ref())?,
            reasoning: raw(reasoning)?,
            reasoning_details: raw(details)?,
            extra_content: self.extra_content.take(),
            calls: self.calls.take_signatures(),
        };
        Ok(Some(serde_json::to_string(&echo)?).filter(|json| json != "{}"))
    }
}
