//! Serves one sandbox's connections, for the proxy and the gateway alike.

mod connection;
mod listener;
mod reserved;
mod write_timeout;

use tokio::io::{AsyncRead, AsyncWrite};

#[cfg(feature = "proxy")]
pub(crate) use connection::{Busy, Holding};
pub use connection::{Connection, Draining, Timeouts};
pub use listener::{Listener, listen, listen_on, listen_unix};
#[cfg(feature = "proxy")]
pub(crate) use reserved::is_own_listener;
#[cfg(feature = "proxy")]
pub(crate) use write_timeout::WriteTimeout;

/// What a [`Listener`] hands its connections to.
pub trait Serve: Clone + Send + Sync + 'static {
    /// How many connections may be open. A further one takes the place of the longest idle.
    fn max_connections(&self) -> usize;

    /// Serves one connection to its end.
    fn serve<S>(self, stream: S, connection: Connection) -> impl Future<Output = ()> + Send
    where
        S: AsyncRead + AsyncWrite + Send + Unpin + 'static;
}
