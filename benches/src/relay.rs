//! The least that a relay costs on the HTTP library that the gateway uses. It reads no message,
//! keeps no limit or deadline, and adds and scrubs nothing.

use std::error::Error;

use http_body_util::{BodyExt, Full};
use hyper::body::{Bytes, Incoming};
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper::server::conn::http1::Builder;
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Mutex;

type Failure = Box<dyn Error + Send + Sync>;

/// Relays from one port of loopback to another, on one thread.
pub fn serve(port: u16, upstream: u16) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build().unwrap();
    runtime.block_on(async {
        let listener = TcpListener::bind(("127.0.0.1", port)).await.unwrap();
        while let Ok((client, _)) = listener.accept().await {
            tokio::spawn(serve_client(client, upstream));
        }
    });
}

async fn serve_client(client: TcpStream, upstream: u16) -> Result<(), Failure> {
    let server = TcpStream::connect(("127.0.0.1", upstream)).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let (sender, driver) = handshake(TokioIo::new(server)).await?;
    tokio::spawn(driver);
    let sender = Mutex::new(sender);
    let service = service_fn(|request| pass_on(&sender, request));
    Ok(Builder::new().serve_connection(TokioIo::new(client), service).await?)
}

async fn pass_on(
    sender: &Mutex<SendRequest<Full<Bytes>>>,
    request: Request<Incoming>,
) -> hyper::Result<Response<Incoming>> {
    let (head, body) = request.into_parts();
    let body = Full::new(body.collect().await?.to_bytes());
    let mut sender = sender.lock().await;
    sender.ready().await?;
    sender.send_request(Request::from_parts(head, body)).await
}
