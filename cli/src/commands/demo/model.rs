//! The model that the demo talks to: the scripted one, or a provider's with the user's key.

use std::env;

use anyhow::{Context, Result, bail};
use reins_proto::v1::resource::Spec;
use reins_proto::v1::set_secret_request::Source;
use reins_proto::v1::{Resource, SetSecretRequest};

use crate::document::resource::Files;
use crate::document::unknown;
use crate::error::BadInput;

const SCRIPTED: &str = include_str!("../../../../examples/demo/scripted-model.yaml");
const PROVIDERS: [(&str, &str); 3] = [
    ("openai", include_str!("../../../../examples/models/openai.yaml")),
    ("anthropic", include_str!("../../../../examples/models/anthropic.yaml")),
    ("deepseek", include_str!("../../../../examples/models/deepseek.yaml")),
];

pub struct Choice {
    /// The Model `main`.
    pub resource: Resource,
    pub secret: Option<SetSecretRequest>,
    /// What the user is told about it.
    pub introduction: String,
}

/// `flag` is `PROVIDER` or `PROVIDER:MODEL`.
pub fn choose(flag: Option<&str>) -> Result<Choice> {
    let Some(flag) = flag else {
        let introduction = "The replies come from a scripted model, and all the rest is real. For a real \
                            one, set OPENAI_API_KEY\nand add --model openai (or anthropic, or deepseek).";
        return Ok(Choice {
            resource: read(SCRIPTED)?,
            secret: None,
            introduction: introduction.into(),
        });
    };
    let (provider, name) = flag.split_once(':').unwrap_or((flag, ""));
    let Some((_, yaml)) = PROVIDERS.iter().find(|(known, _)| *known == provider) else {
        bail!(BadInput(unknown("provider", provider, &PROVIDERS.map(|(known, _)| known))));
    };
    let prefix = provider.to_uppercase();
    let variable = |suffix| env::var(format!("{prefix}_{suffix}")).ok().filter(|v| !v.is_empty());
    let key = variable("API_KEY")
        .ok_or_else(|| BadInput(format!("--model {provider} needs a key in {prefix}_API_KEY")))?;

    let mut resource = read(yaml)?;
    let Some(Spec::Model(model)) = &mut resource.spec else {
        bail!("{provider}.yaml has no Model")
    };
    if !name.is_empty() {
        model.model = name.into();
    }
    if let Some(url) = variable("BASE_URL") {
        // Anthropic's own clients take this variable without the version.
        let versioned = provider != "anthropic" || url.trim_end_matches('/').ends_with("/v1");
        model.base_url = if versioned { url } else { format!("{}/v1", url.trim_end_matches('/')) };
    }
    let host = model
        .base_url
        .parse::<tonic::transport::Uri>()
        .ok()
        .and_then(|url| Some(url.host()?.to_owned()));
    let host = host.ok_or_else(|| BadInput(format!("{prefix}_BASE_URL is not a URL")))?;
    let introduction = format!("The model is {} at {}.", model.model, model.base_url);
    let secret = SetSecretRequest {
        name: model.secret.clone(),
        hosts: vec![host],
        source: Some(Source::Value(key)),
    };
    Ok(Choice { resource, secret: Some(secret), introduction })
}

fn read(yaml: &str) -> Result<Resource> {
    let model = Files::parse([("the example", yaml)])?.resources.pop().context("no resource")?;
    Ok(Resource { name: "main".into(), ..model })
}
