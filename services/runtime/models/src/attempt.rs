//! One attempt at one model, and the count of what it consumes, however it ends.

use std::borrow::Cow;
use std::time::Duration;

use reins_address::Clients;
use reins_proto::v1::{Message, Usage};
use tracing::Instrument;

use crate::api::Request;
use crate::exchange::exchange;
use crate::fault::Fault;
use crate::model::Backend;
use crate::partial::PartialReply;
use crate::quirks::{Quirk, Quirks};
use crate::telemetry::Observation;
use crate::{Candidate, OnText, Prompt};

const ASK_FOR_ANSWER: &str = "Your last reply was empty. Answer me now from the results above, and do \
                              not repeat a call that has succeeded.";

/// A fault comes with its explanation.
pub(crate) type Outcome = Result<Message, (Fault, String)>;

pub(crate) struct Attempt<'a> {
    candidate: Candidate<'a>,
    prompt: &'a Prompt<'a>,
    partial: PartialReply,
    observation: Observation,
    /// What the attempt's usage is added to. It is taken when that has been done.
    total: Option<&'a mut Usage>,
}

impl<'a> Attempt<'a> {
    pub fn new(candidate: Candidate<'a>, prompt: &'a Prompt<'a>, total: &'a mut Usage) -> Self {
        let observation = Observation::start(candidate.model, prompt);
        let mut partial = PartialReply::new();
        partial.reasoning = prompt.streams_reasoning.then(String::new);
        Self { candidate, prompt, partial, observation, total: Some(total) }
    }

    /// The outcome, and the time until the first part of the reply.
    pub async fn run(
        mut self,
        clients: &Clients,
        quirks: Quirks,
        on_text: OnText<'_>,
    ) -> (Outcome, Duration) {
        let span = self.observation.span.clone();
        let received = self.receive(clients, quirks, on_text).instrument(span).await;
        self.count();
        let outcome = self.partial.finish(received, self.prompt, quirks);
        let outcome = outcome.map_err(|fault| {
            let explanation = self.explain(&fault);
            (fault, explanation)
        });
        let first_token = self.partial.first_token.unwrap_or_default();
        self.observation.end(self.candidate.model, &outcome, first_token);
        (outcome, first_token)
    }

    async fn receive(
        &mut self,
        clients: &Clients,
        quirks: Quirks,
        on_text: OnText<'_>,
    ) -> Result<(), Fault> {
        let (Candidate { model, key }, prompt) = (self.candidate, self.prompt);
        let (output_limit, partial) = (model.output_limit(prompt), &mut self.partial);
        match &model.backend {
            Backend::Server(endpoint) => {
                let http = clients.reaching(&endpoint.url, model.consent).await;
                let http = http.map_err(|why| Fault::forbidden(&why))?;
                let messages = with_remedies(prompt.messages, quirks);
                let prompt = &Prompt { messages: &messages, ..*prompt };
                let request = Request::new(model, endpoint, prompt, quirks);
                exchange(http, &request, key, partial, on_text).await?;
                partial.detect_cut(output_limit, model.context_window())
            }
            Backend::Script(script) => script.play(prompt, output_limit, partial, on_text).await,
        }
    }

    /// Adds what the attempt has consumed to the total, unless that has been done.
    fn count(&mut self) {
        let Some(total) = self.total.take() else { return };
        let (model, mut consumed) = (self.candidate.model, self.partial.consumed(self.prompt));
        consumed.cost = model.cost(&consumed);
        self.observation.count(model, &consumed);
        *total += consumed;
    }

    fn explain(&self, fault: &Fault) -> String {
        let Candidate { model, key } = self.candidate;
        let (name, explanation) = (model.name(), fault.explain(key));
        match &model.backend {
            Backend::Server(endpoint) => {
                format!("Model `{name}` at {}: {explanation}", endpoint.address())
            }
            Backend::Script(_) => format!("Scripted model `{name}`: {explanation}"),
        }
    }
}

/// The messages of a prompt, with any that a quirk adds.
pub(crate) fn with_remedies(
    messages: &[crate::Message],
    quirks: Quirks,
) -> Cow<'_, [crate::Message]> {
    match quirks.has(Quirk::AskForAnswer) {
        true => [messages, &[crate::Message::user(ASK_FOR_ANSWER)]].concat().into(),
        false => messages.into(),
    }
}

/// The provider charges for a reply that nobody waited for, as far as it had got.
impl Drop for Attempt<'_> {
    fn drop(&mut self) {
        self.count();
    }
}
