//! An HTTP server that plays canned responses, including those that no sound server would send.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::Value;
use tokio::io::{self, AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Notify;

#[derive(Clone)]
pub struct Response {
    status: u16,
    headers: String,
    chunks: Vec<String>,
    ending: Ending,
}

#[derive(Clone)]
pub enum Ending {
    Complete,
    /// Closes the connection in the middle of the body.
    Cut,
    /// Sends nothing more.
    Stall,
    /// Sends this chunk for ever, with this pause between.
    Repeat(String, Duration),
    /// Sends not even the status line.
    Mute,
    /// Closes the connection without a word.
    HangUp,
}

impl Response {
    pub fn new(status: u16, body: impl ToString) -> Response {
        let chunks = vec![body.to_string()];
        Response { status, headers: String::new(), chunks, ending: Ending::Complete }
    }

    /// A stream in which each event is an HTTP chunk. All are written at once.
    pub fn stream(text: &str) -> Response {
        let chunks = text.split_inclusive("\n\n").map(str::to_owned).collect();
        Response { chunks, ..Response::new(200, "") }.header("content-type", "text/event-stream")
    }

    pub fn events(events: impl IntoIterator<Item = Value>) -> Response {
        Response::stream(&events.into_iter().map(|e| format!("data: {e}\n\n")).collect::<String>())
    }

    pub fn header(mut self, name: &str, value: &str) -> Response {
        self.headers += &format!("{name}: {value}\r\n");
        self
    }

    pub fn ending(self, ending: Ending) -> Response {
        Response { ending, ..self }
    }

    async fn write(self, socket: &mut BufReader<TcpStream>) -> io::Result<()> {
        let frame = |chunk: &String| format!("{:x}\r\n{chunk}\r\n", chunk.len());
        let Response { status, headers, .. } = &self;
        let mut bytes =
            format!("HTTP/1.1 {status} X\r\n{headers}transfer-encoding: chunked\r\n\r\n");
        bytes.extend(self.chunks.iter().filter(|chunk| !chunk.is_empty()).map(frame));
        match self.ending {
            Ending::Complete => return socket.write_all((bytes + "0\r\n\r\n").as_bytes()).await,
            Ending::Mute | Ending::HangUp => {}
            _ => socket.write_all(bytes.as_bytes()).await?,
        }
        match &self.ending {
            Ending::Repeat(chunk, pause) => loop {
                socket.write_all(frame(chunk).as_bytes()).await?;
                tokio::time::sleep(*pause).await;
            },
            Ending::Cut | Ending::HangUp => {}
            _ => _ = socket.read_u8().await?,
        }
        Err(io::ErrorKind::ConnectionAborted.into())
    }
}

#[derive(Clone, Debug)]
pub struct Request {
    /// Such as `POST /v1/messages`.
    pub line: String,
    pub headers: HashMap<String, String>,
    pub body: Value,
    /// Which connection it came on, counting from 0.
    pub connection: usize,
}

#[derive(Default)]
struct State {
    responses: Mutex<VecDeque<Response>>,
    requests: Mutex<Vec<Request>>,
    closed: Notify,
}

pub struct Server {
    pub url: String,
    state: Arc<State>,
}

impl Server {
    /// Plays the responses in order, and the last one again and again.
    pub async fn start(responses: impl IntoIterator<Item = Response>) -> Server {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let responses = Mutex::new(responses.into_iter().collect());
        let state = Arc::new(State { responses, ..Default::default() });
        let shared = state.clone();
        tokio::spawn(async move {
            for connection in 0.. {
                let (socket, state) = (listener.accept().await.unwrap().0, shared.clone());
                tokio::spawn(async move {
                    let _ = serve(BufReader::new(socket), connection, &state).await;
                    state.closed.notify_one();
                });
            }
        });
        Server { url, state }
    }

    pub fn requests(&self) -> Vec<Request> {
        self.state.requests.lock().unwrap().clone()
    }

    /// The body of the last request.
    pub fn body(&self) -> Value {
        self.requests().pop().unwrap().body
    }

    pub async fn connection_closed(&self) {
        self.state.closed.notified().await;
    }
}

async fn serve(
    mut socket: BufReader<TcpStream>,
    connection: usize,
    state: &State,
) -> io::Result<()> {
    loop {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            if socket.read_line(&mut head).await? == 0 {
                return Ok(());
            }
        }
        let line = head.split(" HTTP/").next().unwrap().to_owned();
        let headers: HashMap<_, _> = (head.lines().filter_map(|line| line.split_once(": ")))
            .map(|(name, value)| (name.to_lowercase(), value.to_owned()))
            .collect();
        let mut body = vec![0; headers.get("content-length").map_or(0, |n| n.parse().unwrap())];
        socket.read_exact(&mut body).await?;
        let body =
            if body.is_empty() { Value::Null } else { serde_json::from_slice(&body).unwrap() };
        state.requests.lock().unwrap().push(Request { line, headers, body, connection });

        let response = {
            let mut responses = state.responses.lock().unwrap();
            if responses.len() > 1 { responses.pop_front().unwrap() } else { responses[0].clone() }
        };
        response.write(&mut socket).await?;
    }
}
