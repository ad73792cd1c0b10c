//! A ready listener for one sandbox. Whoever reaches it is that sandbox, so it is never on a
//! network.

use std::collections::HashMap;
use std::io;
use std::net::SocketAddr;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::task::{Poll, ready};
use std::time::Duration;

use futures_util::stream::poll_fn;
use futures_util::{Stream, StreamExt};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, UnixListener, UnixStream};
use tokio::task::{self, AbortHandle, JoinHandle, JoinSet};

use super::reserved::Reservation;
use super::{Connection, Draining, Serve};

/// Serves a sandbox until it is dropped, which also ends its connections.
#[derive(Debug)]
#[must_use = "dropping it stops the listener"]
pub struct Listener {
    task: JoinHandle<()>,
    draining: Draining,
    place: Place,
}

#[derive(Debug)]
enum Place {
    Tcp(SocketAddr),
    Unix { _file: SocketFile },
}

/// The file of a Unix socket. Dropping this removes it, unless another listener has taken its path.
#[derive(Debug)]
struct SocketFile {
    path: PathBuf,
    /// The inode, and when it was made.
    identity: (u64, i64, i64),
}

impl Listener {
    /// The address that it listens on, if it is on TCP.
    pub fn address(&self) -> Option<SocketAddr> {
        match self.place {
            Place::Tcp(address) => Some(address),
            Place::Unix { .. } => None,
        }
    }

    /// Takes no more connections or requests, and waits for those that are under way. Whatever is
    /// still open after `grace` is ended.
    pub async fn shutdown(mut self, grace: Duration) {
        /// For what is still open to say why it ends.
        const LAST_WORDS: Duration = Duration::from_millis(200);
        self.draining.0.begun.cancel();
        if tokio::time::timeout(grace, &mut self.task).await.is_err() {
            self.draining.0.out_of_time.cancel();
            // Either way, dropping the listener ends the rest.
            let _ = tokio::time::timeout(LAST_WORDS, &mut self.task).await;
        }
    }

    fn start<S>(
        server: impl Serve,
        streams: impl Stream<Item = io::Result<S>> + Send + Unpin + 'static,
        place: Place,
    ) -> Self
    where
        S: AsyncRead + AsyncWrite + Send + Unpin + 'static,
    {
        let draining = Draining::default();
        let task = tokio::spawn(accept(server, streams, draining.clone()));
        Self { task, draining, place }
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl SocketFile {
    fn identify(path: &Path) -> io::Result<(u64, i64, i64)> {
        let file = path.symlink_metadata()?;
        Ok((file.ino(), file.mtime(), file.mtime_nsec()))
    }
}

impl Drop for SocketFile {
    fn drop(&mut self) {
        if Self::identify(&self.path).is_ok_and(|found| found == self.identity) {
            // If it stays, the next listener replaces it.
            let _ = std::fs::remove_file(&self.path);
        }
    }
}

/// Listens on a loopback address. Any other is refused.
pub fn listen(server: impl Serve, address: SocketAddr) -> io::Result<Listener> {
    if !address.ip().is_loopback() {
        let why = "whoever reaches the listener uses the sandbox's credentials, so it is on \
                   loopback or a Unix socket only";
        return Err(io::Error::new(io::ErrorKind::InvalidInput, why));
    }
    listen_on(server, std::net::TcpListener::bind(address)?)
}

/// Serves a socket that is bound already.
pub fn listen_on(server: impl Serve, listener: std::net::TcpListener) -> io::Result<Listener> {
    listener.set_nonblocking(true)?;
    let address = listener.local_addr()?;
    let listener = TcpListener::from_std(listener)?;
    let reservation = Reservation::new(address);
    let streams = poll_fn(move |cx| {
        let _held_as_long_as_the_socket = &reservation;
        let (stream, _) = ready!(listener.poll_accept(cx))?;
        stream.set_nodelay(true)?;
        Poll::Ready(Some(Ok(stream)))
    });
    Ok(Listener::start(server, streams, Place::Tcp(address)))
}

/// Listens on a Unix socket, in place of one that nobody listens on any more.
pub async fn listen_unix(server: impl Serve, path: &Path) -> io::Result<Listener> {
    let abandoned = UnixStream::connect(path)
        .await
        .is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused);
    if abandoned && path.symlink_metadata()?.file_type().is_socket() {
        std::fs::remove_file(path)?;
    }
    let listener = UnixListener::bind(path)?;
    let file = SocketFile { path: path.to_owned(), identity: SocketFile::identify(path)? };
    let streams = poll_fn(move |cx| {
        let (stream, _) = ready!(listener.poll_accept(cx))?;
        Poll::Ready(Some(Ok(stream)))
    });
    Ok(Listener::start(server, streams, Place::Unix { _file: file }))
}

/// Accepts connections until a shutdown begins, and then waits for them to end.
async fn accept<S>(
    server: impl Serve,
    mut streams: impl Stream<Item = io::Result<S>> + Unpin,
    draining: Draining,
) where
    S: AsyncRead + AsyncWrite + Send + Unpin + 'static,
{
    let mut open = OpenConnections::default();
    while let Some(Some(accepted)) = draining.0.begun.run_until_cancelled(streams.next()).await {
        match accepted {
            Ok(stream) => open.add(&server, stream, Connection::new(&draining)).await,
            // Out of file descriptors, most likely. Others may close some.
            Err(_) => tokio::time::sleep(Duration::from_millis(50)).await,
        }
    }
    drop(streams);
    while open.tasks.join_next().await.is_some() {}
}

/// A listener's connections. Dropping this ends them.
#[derive(Default)]
struct OpenConnections {
    tasks: JoinSet<()>,
    states: HashMap<task::Id, (AbortHandle, Connection)>,
}

impl OpenConnections {
    /// Serves one more. If there are too many, the one that has been idle longest is closed, so
    /// that connections which do nothing never lock a sandbox out.
    async fn add<S>(&mut self, server: &impl Serve, stream: S, connection: Connection)
    where
        S: AsyncRead + AsyncWrite + Send + Unpin + 'static,
    {
        while let Some(ended) = self.tasks.try_join_next_with_id() {
            self.states.remove(&ended.map_or_else(|error| error.id(), |(id, ())| id));
        }
        if self.states.len() >= server.max_connections() {
            let states = self.states.iter();
            let idle = states.filter_map(|(id, (_, other))| Some((other.idle_since()?, *id)));
            let longest_idle = idle.min_by_key(|(since, _)| *since);
            let Some((task, _)) = longest_idle.and_then(|(_, id)| self.states.remove(&id)) else {
                return;
            };
            task.abort();
            // Lets the task drop its socket before the next one is accepted.
            task::yield_now().await;
        }
        let task = self.tasks.spawn(server.clone().serve(stream, connection.clone()));
        self.states.insert(task.id(), (task, connection));
    }
}
