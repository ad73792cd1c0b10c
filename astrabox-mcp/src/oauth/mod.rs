//! People's connections to servers: signing in, refreshing and signing out.
//!
//! A [`Connection`] is one person's at one server. Hand it to the gateway or the broker as a
//! [`Credential`](crate::Credential), and it keeps its token fresh. With the feature `oauth`,
//! `Connection::begin` and `OAuth::finish` sign the person in.

mod answer;
pub(crate) mod challenge;
mod connection;
mod grant;
#[cfg(any(feature = "gateway", feature = "broker"))]
mod refresh;
#[cfg(feature = "oauth")]
mod sign_in;
mod store;
mod tokens;
mod transport;

use std::fmt;
use std::sync::Arc;

use astrabox_core::agent::{McpServer, OAuthSettings};
use astrabox_core::detect;
use astrabox_core::diagnostic::BackendError;
use astrabox_core::internal::WeakMap;
use astrabox_egress::internal::Client;
use astrabox_egress::{Dialer, HttpError, Policy};

use connection::Account;
pub use connection::Connection;
#[cfg(feature = "oauth")]
pub use sign_in::{MemorySignInStore, PendingSignIn, SignIn, SignInStore};
pub use store::{FileTokenStore, MemoryTokenStore, TokenKey, TokenStore};
pub use tokens::{Revocation, Tokens};

/// Makes connections, and keeps their tokens in a store. Cheap to clone; make one and share it.
#[derive(Clone)]
pub struct OAuth(Arc<Shared>);

#[derive(Clone)]
struct Shared {
    dialer: Dialer,
    store: Arc<dyn TokenStore>,
    accounts: Arc<WeakMap<TokenKey, Account>>,
    #[cfg(feature = "oauth")]
    sign_ins: Arc<dyn SignInStore>,
}

/// Why a sign-in or a refresh failed. It holds no token.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum OAuthError {
    /// The tokens are spent, and the person must sign in again.
    #[error("the sign-in has expired")]
    NeedsSignIn,
    /// The token store failed.
    #[error("the token store failed: {0}")]
    Store(#[source] BackendError),
    /// A host is refused or unreachable.
    #[error(transparent)]
    Http(#[from] HttpError),
    /// The server or its authorization server refused, or broke the protocol.
    #[error("{0}")]
    Provider(String),
}

impl OAuthError {
    /// The message may quote a provider's answer, with tokens in it that nobody else has seen.
    fn provider(message: impl AsRef<str>) -> Self {
        // Entra's error codes look like tokens, and are what people search for.
        const ENTRA_CODE: &str = "AADSTS";
        let mut pieces = message.as_ref().split(ENTRA_CODE);
        let mut shown = detect::redact(pieces.next().unwrap_or_default());
        for piece in pieces {
            let digits = piece.bytes().take(7).take_while(u8::is_ascii_digit).count();
            shown.extend([ENTRA_CODE, &piece[..digits], &detect::redact(&piece[digits..])]);
        }
        Self::Provider(shown)
    }
}

impl OAuth {
    /// Connections whose tokens are kept in this store.
    pub fn new(dialer: Dialer, store: Arc<dyn TokenStore>) -> Self {
        Self(Arc::new(Shared {
            dialer,
            store,
            accounts: Arc::default(),
            #[cfg(feature = "oauth")]
            sign_ins: Arc::new(MemorySignInStore::default()),
        }))
    }

    /// Keeps the sign-ins that have begun in this store, and not in this process.
    #[cfg(feature = "oauth")]
    pub fn sign_ins(self, store: Arc<dyn SignInStore>) -> Self {
        Self(Arc::new(Shared { sign_ins: store, ..Arc::unwrap_or_clone(self.0) }))
    }

    /// A person's connection to a server, unless that is a command. Every URL that the server names
    /// is held to `policy`. A sandbox gets the connection of whoever launched it.
    pub fn connection(
        &self,
        person: &str,
        server: &McpServer,
        policy: &Policy,
    ) -> Option<Connection> {
        let remote = server.transport.remote()?;
        let key = TokenKey { person: person.to_owned(), server: remote.url.template().unmarked() };
        let settings = server.platform.oauth.clone().unwrap_or_default();
        Some(self.connection_for(key, settings, policy.for_server(server)))
    }

    fn connection_for(&self, key: TokenKey, settings: OAuthSettings, policy: Policy) -> Connection {
        Connection(Arc::new(connection::Inner {
            oauth: self.clone(),
            settings,
            client: Client::new(self.0.dialer.clone(), policy.clone()),
            account: self.0.accounts.get_or_create(key.clone(), Account::default),
            key,
            policy,
        }))
    }
}

impl fmt::Debug for OAuth {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("OAuth").finish_non_exhaustive()
    }
}
