//! A mesh in a temporary home, and the calls that the benchmarks make to its gateway.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use anyhow::{Context as _, Result, ensure};
use reins::client::{Connection, Context};
use reins_proto::v1::resource::Spec;
use reins_proto::v1::resource_service_client::ResourceServiceClient;
use reins_proto::v1::run_service_client::RunServiceClient;
use reins_proto::v1::tool_service_client::ToolServiceClient;
use reins_proto::v1::{
    ApplyResourcesRequest, ExecuteRunRequest, Resource, RunSpec, RunState, SearchToolsRequest,
    SearchToolsResponse, Tool,
};
use tempfile::TempDir;

const RESOURCES_PER_APPLY: usize = 500;

pub struct Mesh {
    gateway: Connection,
    _launcher: Launcher,
    _home: TempDir,
}

struct Launcher(Child);

impl Drop for Launcher {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

impl Mesh {
    pub async fn start(reins: &Path, env: &[(&str, &str)]) -> Result<Self> {
        let home = tempfile::tempdir()?;
        let mut up = Command::new(reins);
        up.args(["up", "--json", "--listen", "127.0.0.1:0", "--home"]).arg(home.path());
        let up = up.envs(env.iter().copied()).stdin(Stdio::null()).stdout(Stdio::piped());
        let mut launcher = Launcher(up.spawn().context("cannot run reins")?);
        let ready = launcher.0.stdout.as_mut().and_then(|out| BufReader::new(out).lines().next());
        ready.context("the mesh did not start")??;
        let client = Context { home: Some(home.path().into()), ..Default::default() };
        Ok(Self { gateway: client.connect().await?, _launcher: launcher, _home: home })
    }

    pub async fn apply(&self, tools: impl IntoIterator<Item = (String, Tool)>) -> Result<()> {
        let resource =
            |(name, tool)| Resource { name, spec: Some(Spec::Tool(tool)), ..Default::default() };
        let resources: Vec<_> = tools.into_iter().map(resource).collect();
        for batch in resources.chunks(RESOURCES_PER_APPLY) {
            let request = ApplyResourcesRequest { resources: batch.to_vec(), validate_only: false };
            ResourceServiceClient::new(self.gateway.clone()).apply_resources(request).await?;
        }
        Ok(())
    }

    pub async fn search(&self, query: &str) -> Result<SearchToolsResponse> {
        let request = SearchToolsRequest { query: query.into(), limit: 10, ..Default::default() };
        Ok(ToolServiceClient::new(self.gateway.clone()).search_tools(request).await?.into_inner())
    }

    pub async fn call(&self, tool: &str) -> Result<()> {
        let spec = RunSpec { tool: tool.into(), input: "{}".into(), ..Default::default() };
        let request = ExecuteRunRequest { spec: Some(spec), ..Default::default() };
        let response = RunServiceClient::new(self.gateway.clone()).execute_run(request).await?;
        let run = response.into_inner().run.unwrap_or_default();
        ensure!(run.state() == RunState::Succeeded, "{tool} failed: {}", run.error);
        Ok(())
    }
}
