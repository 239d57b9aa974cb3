//! Times small queries over HTTP or Flight SQL, as pgbench does over the Postgres wire. A Python
//! client would mostly time itself.
//!
//! Each client has one connection, and sends its next query once it has read the last one's rows.

use std::error::Error;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use arrow_flight::sql::client::FlightSqlServiceClient;
use base64::prelude::{BASE64_STANDARD, Engine};
use clap::Parser;
use futures::TryStreamExt;
use futures::future::try_join_all;
use http_body_util::BodyExt;
use hyper::client::conn::http1::{self, SendRequest};
use hyper::{Request, Uri};
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use tonic::transport::{Channel, Endpoint};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

#[derive(Parser)]
struct Arguments {
    /// The server's http:// or grpc:// address
    url: Uri,
    /// A file with a query on each line
    queries: PathBuf,
    #[arg(long, default_value_t = 1)]
    clients: usize,
    #[arg(long, default_value_t = 5.0)]
    seconds: f64,
    #[arg(long, env = "FULMAR_ADMIN_PASSWORD")]
    password: String,
}

enum Client {
    Http { sender: SendRequest<String>, host: String, authorization: String },
    Flight(Box<FlightSqlServiceClient<Channel>>),
}

impl Client {
    async fn connect(Arguments { url, password, .. }: &Arguments) -> Result<Self> {
        let host = url.authority().ok_or("the URL has no host")?.to_string();
        if url.scheme_str() == Some("grpc") {
            let channel = Endpoint::from_shared(format!("http://{host}"))?.connect().await?;
            let mut client = FlightSqlServiceClient::new(channel);
            client.handshake("admin", password).await?;
            return Ok(Self::Flight(Box::new(client)));
        }
        let socket = TcpStream::connect(&host).await?;
        socket.set_nodelay(true)?;
        let (sender, connection) = http1::handshake(TokioIo::new(socket)).await?;
        tokio::spawn(connection);
        let authorization =
            format!("Basic {}", BASE64_STANDARD.encode(format!("admin:{password}")));
        Ok(Self::Http { sender, host, authorization })
    }

    async fn ask(&mut self, query: &str) -> Result<()> {
        match self {
            Self::Http { sender, host, authorization } => {
                let request = Request::post("/v1/sql").header("host", &*host);
                let request =
                    request.header("authorization", &*authorization).body(query.into())?;
                sender.ready().await?;
                let (head, body) = sender.send_request(request).await?.into_parts();
                let body = body.collect().await?.to_bytes();
                if !head.status.is_success() {
                    return Err(String::from_utf8_lossy(&body).into());
                }
            }
            Self::Flight(client) => {
                let info = client.execute(query.to_owned(), None).await?;
                for ticket in info.endpoint.into_iter().filter_map(|endpoint| endpoint.ticket) {
                    client.do_get(ticket).await?.try_collect::<Vec<_>>().await?;
                }
            }
        }
        Ok(())
    }

    /// The time of each query.
    async fn run(
        mut self,
        queries: impl Iterator<Item = &str>,
        end: Instant,
    ) -> Result<Vec<Duration>> {
        let mut times = Vec::new();
        for query in queries.take_while(|_| Instant::now() < end) {
            let started = Instant::now();
            self.ask(query).await?;
            times.push(started.elapsed());
        }
        Ok(times)
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let arguments = Arguments::parse();
    let text = std::fs::read_to_string(&arguments.queries)?;
    let queries: Vec<_> = text.lines().filter(|line| !line.trim().is_empty()).collect();
    let clients = try_join_all((0..arguments.clients).map(|_| Client::connect(&arguments))).await?;

    let started = Instant::now();
    let end = started + Duration::from_secs_f64(arguments.seconds);
    let runs = clients.into_iter().enumerate().map(|(number, client)| {
        let first = number * queries.len() / arguments.clients;
        client.run(queries.iter().copied().cycle().skip(first), end)
    });
    let mut times = try_join_all(runs).await?.concat();
    let per_second = times.len() as f64 / started.elapsed().as_secs_f64();

    times.sort_unstable();
    let percentile_ms =
        |percent: usize| Some(times.get(times.len() * percent / 100)?.as_secs_f64() * 1e3);
    let (p50_ms, p99_ms) = (percentile_ms(50), percentile_ms(99));
    println!(
        "{}",
        serde_json::json!({ "per_second": per_second, "p50_ms": p50_ms, "p99_ms": p99_ms })
    );
    Ok(())
}
