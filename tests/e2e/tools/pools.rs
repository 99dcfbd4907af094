//! Pools of executors that grow, shrink, fill up, and are written by someone else.

use std::collections::HashSet;
use std::fs;
use std::net::SocketAddr;

use futures::future::join_all;
use parking_lot::Mutex;
use reins_proto::v1::execute_tool_response::Outcome;
use reins_proto::v1::tool_executor_service_server::{
    ToolExecutorService, ToolExecutorServiceServer,
};
use reins_proto::v1::{
    DescribeToolsRequest, DescribeToolsResponse, Effect, EndSessionsRequest, EndSessionsResponse,
    ExecuteToolRequest, ExecuteToolResponse, ProvidedTool, SendRequestRequest, SendRequestResponse,
    Tool,
};
use serde_json::json;
use tokio::net::TcpSocket;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Certificate, Identity, Server, ServerTlsConfig};
use tonic::{Request, Response, Status};

use super::*;

/// A port that refuses connections until an executor is started on it.
pub(super) struct Seat(TcpSocket, pub SocketAddr);

impl Seat {
    fn at(address: impl Into<SocketAddr>) -> Self {
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind(address.into()).unwrap();
        let address = socket.local_addr().unwrap();
        Self(socket, address)
    }

    pub fn any() -> Self {
        Self::at(([127, 0, 0, 1], 0))
    }

    pub async fn start(self, mesh: &Mesh, env: &[(&str, &str)]) -> Process {
        let listener = self.0.listen(128).unwrap().into_std().unwrap();
        let mut executor = mesh.replica("tool-executor", &listener, env);
        executor.printed("listening").await;
        executor
    }
}

/// Keeps writes going to the pool `workers` while `second` joins it and then `first` is stopped.
/// A write is never retried, so any call that was lost would leave its run waiting.
#[cfg(target_os = "linux")]
async fn replace_under_load(mesh: &Mesh, first: Seat, second: Seat, announce: impl FnOnce()) {
    let command = json!(["sh", "-c", "sleep 0.1; echo $PPID"]);
    let keys = json!({"pool": "workers", "approval": "never", "command": command});
    mesh.apply(&resource("Tool", "work", keys)).await;
    let mut first = first.start(mesh, &[]).await;
    let (served, running) = (Mutex::new(Vec::new()), Mutex::new(true));
    let load = async || {
        let connection = mesh.connect().await;
        while *running.lock() {
            let run = execute(connection.clone(), one_call("work", json!({}))).await;
            served.lock().push(output(run).parse::<u32>().unwrap());
        }
    };
    let serves = async |pid: u32| {
        served.lock().clear();
        let enough = || served.lock().iter().filter(|by| **by == pid).count() >= 5;
        eventually("calls to the executor", async || enough().then_some(())).await;
    };
    let change = async {
        serves(first.pid()).await;
        let second = second.start(mesh, &[]).await;
        let announced = std::time::Instant::now();
        announce();
        serves(second.pid()).await;
        println!("the new executor had served five calls after {:.1?}", announced.elapsed());
        first.signal(Signal::TERM);
        first.exit().await.ok();
        serves(second.pid()).await;
        *running.lock() = false;
        second
    };
    tokio::join!(join_all((0..6).map(|_| load())), change);
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn an_executor_added_under_load_gets_calls_and_one_that_is_stopped_loses_none() {
    let (first, second) = (Seat::any(), Seat::any());
    let pool = format!("workers={},{}", first.1, second.1);
    let mesh = Mesh::builder().env("REINS_POOLS", pool).start().await;
    replace_under_load(&mesh, first, second, || ()).await;
}

/// `nss_wrapper` gives the mesh a hosts file of the test's own.
#[cfg(target_os = "linux")]
#[tokio::test]
#[ignore = "needs nss_wrapper"]
async fn long_lived_connections_do_not_keep_calls_from_an_executor_new_in_dns_by_nss_wrapper() {
    let first = Seat::any();
    let second = Seat::at(([127, 0, 0, 2], first.1.port()));
    let hosts = tempfile::NamedTempFile::new().unwrap();
    fs::write(&hosts, "127.0.0.1 workers.test\n").unwrap();
    let mesh = (Mesh::builder().env("LD_PRELOAD", "libnss_wrapper.so"))
        .env("NSS_WRAPPER_HOSTS", hosts.path().to_str().unwrap())
        .env("REINS_POOLS", format!("workers=workers.test:{}", first.1.port()));
    let announce =
        || fs::write(&hosts, "127.0.0.1 workers.test\n127.0.0.2 workers.test\n").unwrap();
    replace_under_load(&mesh.start().await, first, second, announce).await;
}

#[tokio::test]
async fn a_full_executor_passes_a_call_on_and_a_full_pool_makes_it_wait() {
    let (small, large, fake, gate) =
        (Seat::any(), Seat::any(), Fake::start().await, Gate::default());
    let pool = format!("workers={},{}", small.1, large.1);
    let mesh = Mesh::builder().env("REINS_POOLS", pool).start().await;
    let _small = small.start(&mesh, &[("REINS_MAX_CALLS", "1")]).await;
    let _large = large.start(&mesh, &[("REINS_MAX_CALLS", "5")]).await;
    let keys = "pool: workers\napproval: never\ntimeout: 5m\n";
    mesh.apply(&(fake.tool("work", "write") + keys)).await;
    let held = gate.clone();
    fake.on("/tools/work", move |_| Reply::status(200, "done").held(&held));

    let calls = join_all((0..9).map(|_| call(&mesh, "work", json!({}))));
    let (runs, ()) = tokio::join!(calls, async {
        gate.reached(6).await;
        // A call to the default pool takes long enough for a seventh to have arrived.
        mesh.apply(&fake.tool("other", "read")).await;
        output(call(&mesh, "other", json!({})).await);
        assert_eq!(fake.requests("/tools/work").len(), 6);
        gate.open();
    });
    assert!(runs.into_iter().all(|run| output(run) == "done"));
    let sent = fake.requests("/tools/work");
    let keys: HashSet<_> = sent.iter().map(|sent| sent.header("idempotency-key")).collect();
    assert_eq!((sent.len(), keys.len()), (9, 9));
}

/// An executor that shares no code with the real one, only the contract.
struct Greeter;

#[tonic::async_trait]
impl ToolExecutorService for Greeter {
    async fn describe_tools(
        &self,
        _: Request<DescribeToolsRequest>,
    ) -> Result<Response<DescribeToolsResponse>, Status> {
        let provide = |name: &str, parameters: &str| {
            let (parameters, effect) = (parameters.into(), Effect::Read.into());
            let tool = Some(Tool { parameters, effect, ..Default::default() });
            ProvidedTool { name: name.into(), tool }
        };
        let tools = vec![provide("greet", r#"{"required": ["who"]}"#), provide("broken", "{")];
        Ok(Response::new(DescribeToolsResponse { tools, ..Default::default() }))
    }

    async fn execute_tool(
        &self,
        request: Request<ExecuteToolRequest>,
    ) -> Result<Response<ExecuteToolResponse>, Status> {
        let ExecuteToolRequest { name, arguments, tenant, .. } = request.into_inner();
        let outcome = Some(Outcome::Output(format!("{name} {arguments} for {tenant}")));
        Ok(Response::new(ExecuteToolResponse { outcome, ..Default::default() }))
    }

    async fn send_request(
        &self,
        _: Request<SendRequestRequest>,
    ) -> Result<Response<SendRequestResponse>, Status> {
        Err(Status::unimplemented("no OAuth"))
    }

    async fn end_sessions(
        &self,
        _: Request<EndSessionsRequest>,
    ) -> Result<Response<EndSessionsResponse>, Status> {
        Err(Status::unimplemented("this executor keeps no sessions"))
    }
}

#[tokio::test]
async fn the_tools_of_anyones_executor_are_listed_validated_and_called() {
    let Seat(socket, address) = Seat::any();
    let mesh = Mesh::builder().env("REINS_POOLS", format!("mine={address}")).start().await;
    let pem = |file| fs::read(mesh.certs("tool-executor").join(file)).unwrap();
    let tls = ServerTlsConfig::new()
        .identity(Identity::from_pem(pem("tls.crt"), pem("tls.key")))
        .client_ca_root(Certificate::from_pem(pem("ca.crt")));
    let server = Server::builder().tls_config(tls).unwrap();
    let incoming = TcpIncoming::from(socket.listen(16).unwrap());
    tokio::spawn(server.serve_with_incoming(ToolExecutorServiceServer::new(Greeter), incoming));

    let listed = mesh.cli(["tools", "list"]).json().await;
    assert_eq!(names(&listed["tools"]), ["greet"]);
    assert!(listed["warnings"][0].as_str().unwrap().contains("broken"), "{listed}");
    assert_fails(&call(&mesh, "greet", json!({})).await, CallStatus::Invalid, "`who` is required");
    let greeting = output(call(&mesh, "greet", json!({"who": "li"})).await);
    assert_eq!(greeting, r#"greet {"who":"li"} for default"#);

    mesh.apply(&resource("Tool", "greet", json!({"pool": "mine"}))).await;
    assert_eq!(call(&mesh, "greet", json!({})).await.state(), RunState::Waiting);
    mesh.cli(["users", "forget", "li"]).await.ok();
}

#[tokio::test]
async fn an_address_at_which_nothing_answers_costs_a_call_only_a_moment() {
    // Connections to it are never accepted, as with a pod that has gone and is still in DNS.
    let (gone, live) = (std::net::TcpListener::bind("127.0.0.1:0").unwrap(), Seat::any());
    let pool = format!("workers={},{}", gone.local_addr().unwrap(), live.1);
    let (fake, mesh) =
        (Fake::start().await, Mesh::builder().env("REINS_POOLS", pool).start().await);
    let _executor = live.start(&mesh, &[]).await;
    mesh.apply(&(fake.tool("lookup", "read") + "pool: workers\ntimeout: 4s\n")).await;
    for _ in 0..3 {
        output(call(&mesh, "lookup", json!({"key": "a"})).await);
    }
}
