//! Tenants and users with an agent on the stand-in model.

use std::fs;

use anyhow::{Context as _, Result, ensure};
use reins::client::{Connection, Context};
use reins_proto::v1::run_service_client::RunServiceClient;
use reins_proto::v1::{CreateRunRequest, ExecuteRunRequest, RunSpec, RunState};
use serde_json::{Value, json};

use crate::mesh::{self, Mesh};

#[derive(Clone)]
pub struct User {
    pub name: String,
    pub context: Context,
    pub gateway: Connection,
}

impl Mesh {
    /// An admin of a tenant, with an agent of their own on the stand-in at `url`.
    pub async fn user(&self, tenant: &str, user: &str, url: &str) -> Result<User> {
        let mut create = mesh::command(&self.program, &self.folder);
        create.args(["keys", "create", "--json", "--tenant", tenant, "--user", user]);
        let created = create.args(["--role", "admin,user,operator,auditor"]).output().await?;
        let created: Value = serde_json::from_slice(&created.stdout)?;
        let key = created["secret"].as_str().context("no key was created")?;

        let file = self.folder.path().join("tenant.json");
        fs::write(&file, resources(user, url).to_string())?;
        let mut apply = mesh::command(&self.program, &self.folder);
        let applied =
            apply.env("REINS_API_KEY", key).args(["apply", "-f"]).arg(file).output().await?;
        ensure!(applied.status.success(), "{}", String::from_utf8_lossy(&applied.stderr));
        let context = Context {
            home: Some(self.folder.path().join(mesh::HOME)),
            api_key: Some(key.into()),
            ..Context::default()
        };
        Ok(User { name: user.into(), gateway: context.connect().await?, context })
    }
}

impl User {
    pub fn runs(&self) -> RunServiceClient<Connection> {
        RunServiceClient::new(self.gateway.clone())
    }

    fn spec(&self, prompt: &str) -> RunSpec {
        let input = format!("user={} {prompt}", self.name);
        RunSpec { agent: self.name.clone(), input, ..RunSpec::default() }
    }

    pub async fn run(&self, prompt: &str) -> Result<()> {
        let request = ExecuteRunRequest { spec: Some(self.spec(prompt)), ..Default::default() };
        let run = self.runs().execute_run(request).await?.into_inner().run.unwrap_or_default();
        ensure!(run.state() == RunState::Succeeded, "a run failed: {}", run.error);
        Ok(())
    }

    pub async fn start(&self, prompt: &str) -> Result<()> {
        let request = CreateRunRequest { spec: Some(self.spec(prompt)), ..Default::default() };
        Ok(self.runs().create_run(request).await.map(drop)?)
    }
}

fn resources(user: &str, url: &str) -> Value {
    let tool = |name: &str, path: &str| {
        json!({
            "kind": "Tool", "name": format!("{name}_{user}"), "description": "Looks a record up by its key", "effect": "read",
            "parameters": {"type": "object"}, "http": {"url": format!("{url}/{path}")},
        })
    };
    json!([
        {"kind": "Model", "name": user, "api": "openai-chat", "model": "m", "base_url": url, "context_window": 128_000},
        tool("lookup", "tool"), tool("slow", "slow"), tool("large", "large"),
        {
            "kind": "Agent", "name": user, "model": user, "tools": [format!("*_{user}")],
            "limits": {"max_turns": 10_000, "timeout": "1h"},
        },
    ])
}
