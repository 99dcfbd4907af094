//! An operation's security schemes, as the secrets and OAuth settings of its tool.

use heck::ToKebabCase;
use reins_proto::v1::{BasicAuth, HttpTool, OAuth, OauthFlow};
use serde_json::Value;
use url::Url;

use super::{Description, Operation};

const MAX_TITLE_BYTES: usize = 32;

/// Meets the first requirement that a tool can meet, and returns the pairs that join the query. An
/// API that also serves anonymous callers is still sent credentials.
pub fn apply(
    description: &Description,
    operation: &Operation,
    base: &Url,
    http: &mut HttpTool,
) -> Result<Vec<(String, String)>, String> {
    let choices = operation.spec.get("security").unwrap_or(&description.0["security"]).as_array();
    let choices = Vec::from_iter(choices.into_iter().flatten().filter_map(Value::as_object));
    let mut problem = None;
    for requirement in choices.iter().filter(|it| !it.is_empty()) {
        let mut credentials =
            Credentials { description, base, http: http.clone(), query: Vec::new() };
        match requirement.iter().try_for_each(|(name, scopes)| credentials.add(name, scopes)) {
            Ok(()) => {
                *http = credentials.http;
                return Ok(credentials.query);
            }
            Err(why) => drop(problem.get_or_insert(why)),
        }
    }
    let allows_anonymous = choices.iter().any(|it| it.is_empty());
    match problem {
        Some(problem) if !allows_anonymous => Err(problem),
        _ => Ok(Vec::new()),
    }
}

/// Many descriptions give their schemes the same names, and secrets are the whole tenant's.
pub fn secret_name(description: &Description, scheme: &str) -> String {
    let title = description.0["info"]["title"].as_str().unwrap_or("api");
    format!("{} {scheme}", &title[..title.floor_char_boundary(MAX_TITLE_BYTES)]).to_kebab_case()
}

pub fn sets_authorization(http: &HttpTool) -> bool {
    let has_header = http.headers.keys().any(|it| it.eq_ignore_ascii_case("authorization"));
    has_header || !http.secret.is_empty() || http.basic.is_some() || http.oauth.is_some()
}

struct Credentials<'a> {
    description: &'a Description,
    base: &'a Url,
    http: HttpTool,
    query: Vec<(String, String)>,
}

impl Credentials<'_> {
    fn add(&mut self, name: &str, scopes: &Value) -> Result<(), String> {
        let root = &self.description.0;
        let scheme = self.description.resolve(&root["components"]["securitySchemes"][name])?;
        let secret = secret_name(self.description, name);
        let (text, placeholder) = (
            |key: &str| scheme[key].as_str().unwrap_or_default(),
            |part: &str| format!("${{secret:{secret}{part}}}"),
        );
        let is_authorization =
            text("type") != "apiKey" || text("name").eq_ignore_ascii_case("authorization");
        let http = &mut self.http;

        if is_authorization && sets_authorization(http) {
            return Err("it needs two security schemes that both set Authorization".into());
        }
        match (text("type"), text("in"), text("scheme").to_ascii_lowercase().as_str()) {
            ("apiKey", "header", _) => {
                drop(http.headers.insert(text("name").into(), placeholder("")))
            }
            ("apiKey", "query", _) => self.query.push((text("name").into(), placeholder(""))),
            ("apiKey", "cookie", _) => {
                let cookies = http.headers.remove("Cookie").into_iter().chain([format!(
                    "{}={}",
                    text("name"),
                    placeholder("")
                )]);
                http.headers.insert("Cookie".into(), Vec::from_iter(cookies).join("; "));
            }
            ("http", _, "basic") => {
                http.basic = Some(BasicAuth {
                    username: placeholder("-username"),
                    password: placeholder("-password"),
                })
            }
            // A scheme that is used and not defined is most likely one of these.
            ("http", _, "bearer") | ("", ..) => http.secret.clone_from(&secret),
            ("oauth2" | "openIdConnect", ..) => match oauth(scheme, self.base) {
                Some(flow) => {
                    let scopes = scopes
                        .as_array()
                        .into_iter()
                        .flatten()
                        .filter_map(Value::as_str)
                        .flat_map(str::split_whitespace);
                    let (client_id, client_secret) =
                        (placeholder("-client-id"), placeholder("-client-secret"));
                    http.oauth = Some(OAuth {
                        client_id,
                        client_secret,
                        scopes: scopes.map(String::from).collect(),
                        ..flow
                    });
                }
                // Reins does not perform this flow, so it is given a token.
                None => http.secret.clone_from(&secret),
            },

            (kind, _, scheme) => {
                return Err(format!(
                    "the security scheme `{name:.80}` is {}, which is not supported",
                    format!("{kind:.40} {scheme:.40}").trim()
                ));
            }
        }
        Ok(())
    }
}

/// The flow and its endpoints, if Reins can use any of a scheme's.
fn oauth(scheme: &Value, base: &Url) -> Option<OAuth> {
    if !reins_tool_registry::is_secure(base) {
        return None;
    }
    let url = |value: &Value| {
        base.join(value.as_str()?).ok().filter(reins_tool_registry::is_secure).map(String::from)
    };
    let (code, own) =
        (&scheme["flows"]["authorizationCode"], &scheme["flows"]["clientCredentials"]);
    let for_users = || {
        Some(OAuth {
            authorization_url: url(&code["authorizationUrl"])?,
            token_url: url(&code["tokenUrl"])?,
            ..Default::default()
        })
    };
    let for_client = || {
        Some(OAuth {
            flow: OauthFlow::ClientCredentials.into(),
            token_url: url(&own["tokenUrl"])?,
            ..Default::default()
        })
    };
    let discovered = || {
        let issuer = url(&scheme["openIdConnectUrl"])?
            .strip_suffix("/.well-known/openid-configuration")?
            .into();
        Some(OAuth { issuer, ..Default::default() })
    };
    for_users().or_else(for_client).or_else(discovered)
}
