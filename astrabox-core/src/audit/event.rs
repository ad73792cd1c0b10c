//! The events, and their form as JSON.

use std::path::PathBuf;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::{Serialize, Serializer};

use crate::diagnostic::Code;
use crate::files::Digest;
use crate::net::{Endpoint, HttpUrl, Pin};
use crate::secret::SecretName;

/// Something that was done, or refused.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Event {
    /// When it ended. It serializes as seconds since 1970.
    #[serde(serialize_with = "since_1970")]
    pub time: SystemTime,
    /// The caller that it was done for.
    pub tenant: String,
    /// The sandbox that it was done for, if that is known by then.
    pub sandbox: Option<String>,
    /// What was done.
    #[serde(flatten)]
    pub activity: Activity,
}

/// What was done. More fields may be added, so match with `..`. A time serializes as seconds.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "event", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Activity {
    /// A saved Agent was changed.
    Save {
        /// The Agent's id.
        agent: String,
        /// Why it got a new version.
        change: SaveKind,
        /// The version that it has now. `None` after an error.
        version: Option<u64>,
        /// The code of the first error, if it failed.
        error: Option<Code>,
    },
    /// A source was read.
    Fetch {
        /// The source, as a lock names it.
        source: String,
        /// Its commit or its digest.
        pin: Option<Pin>,
        /// Where its files came from. `None` after an error.
        from: Option<FetchedFrom>,
        /// Whether one of the tenant's git credentials went with it.
        with_credential: bool,
        /// How long its repository took.
        #[serde(serialize_with = "in_seconds")]
        elapsed: Duration,
        /// The code of the error, if it failed.
        error: Option<Code>,
    },
    /// A plan was written to a home, or as a tar.
    Apply {
        /// The program's id.
        program: String,
        /// The plan's fingerprint.
        plan: Digest,
        /// The home's path. `None` for a tar.
        #[serde(serialize_with = "as_lossy_text")]
        home: Option<PathBuf>,
        /// The secrets whose placeholders the sandbox gets.
        secrets: Vec<SecretName>,
        /// How many entries were written or removed.
        changes: usize,
        /// How long it took.
        #[serde(serialize_with = "in_seconds")]
        elapsed: Duration,
        /// The code of the first error, if it failed.
        error: Option<Code>,
    },
    /// A pool was asked for a sandbox.
    Claim {
        /// The pool's key.
        key: String,
        /// Whether one was ready.
        warm: bool,
        /// How long it took.
        #[serde(serialize_with = "in_seconds")]
        elapsed: Duration,
        /// The code of the first error, if it failed.
        error: Option<Code>,
    },
    /// A sandbox sent a message through the gateway.
    Call {
        /// The server's name.
        server: String,
        /// The message's method, or else the request's.
        method: String,
        /// The tool that it calls.
        tool: Option<String>,
        /// The secrets of the server's definition.
        secrets: Vec<SecretName>,
        /// The person whose sign-in the server gets.
        person: Option<String>,
        /// How it ended.
        #[serde(flatten)]
        outcome: CallOutcome,
        /// How long it took until then.
        #[serde(serialize_with = "in_seconds")]
        elapsed: Duration,
    },
    /// The proxy decided on a connection or a request. A decision is reported at once. Its repeats
    /// in the next 10 seconds come as one more event.
    Egress {
        /// The host that the sandbox asked for, unless its request named none.
        #[serde(serialize_with = "as_text")]
        endpoint: Option<Endpoint>,
        /// What the proxy did.
        #[serde(flatten)]
        decision: Decision,
        /// How many connections or requests this event stands for.
        count: u64,
    },
}

/// Why a saved Agent gets a new version.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum SaveKind {
    /// Its author saved a document.
    Edit,
    /// Its sources were moved to where their branches stand.
    Update,
    /// A source that had no pin got one, when the Agent was used.
    Pin,
    /// It was deleted.
    Delete,
}

/// Where a source's files came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum FetchedFrom {
    /// The cache on this machine.
    Cache,
    /// The store that a fleet's caches share.
    SharedStore,
    /// The source's own host.
    Host,
    /// A path under the local root.
    Local,
}

/// How a message through the gateway ended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "outcome", rename_all = "snake_case")]
#[non_exhaustive]
pub enum CallOutcome {
    /// The server gave a result, or took a message that needs none.
    Succeeded,
    /// The server gave a result with `isError`.
    ToolError,
    /// The server gave a JSON-RPC error.
    ProtocolError {
        /// The error's code.
        code: Option<i64>,
    },
    /// The server refused with an HTTP status alone.
    HttpError {
        /// That status.
        status: u16,
    },
    /// The gateway didn't pass it on, as for a tool that is filtered out.
    Refused {
        /// Why, as the sandbox was told.
        reason: String,
    },
    /// The server, its credential or its answer failed.
    Failed {
        /// What went wrong.
        reason: String,
    },
    /// The server didn't answer in time.
    TimedOut,
    /// The sandbox hung up, or the server ended a stream that the sandbox can resume.
    Unanswered,
}

/// What the proxy did with a connection or a request.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(tag = "decision", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Decision {
    /// It opened a tunnel.
    Tunnelled,
    /// It passed a request on.
    Forwarded {
        /// The secrets that it put in.
        secrets: Vec<SecretName>,
        /// The secrets whose placeholder it left, since their rules don't allow the request.
        withheld: Vec<SecretName>,
        /// The repository whose credential it added.
        repository: Option<HttpUrl>,
    },
    /// It refused.
    Refused {
        /// Why, and what to do about it, as the sandbox was told.
        reason: String,
    },
    /// It would have allowed this, but the server, the vault or the client's TLS failed.
    Failed {
        /// What went wrong.
        reason: String,
    },
    /// It made more different decisions in 10 seconds than are reported one by one.
    Omitted,
}

fn since_1970<S: Serializer>(time: &SystemTime, serializer: S) -> Result<S::Ok, S::Error> {
    in_seconds(&time.duration_since(UNIX_EPOCH).unwrap_or_default(), serializer)
}

fn in_seconds<S: Serializer>(duration: &Duration, serializer: S) -> Result<S::Ok, S::Error> {
    duration.as_secs_f64().serialize(serializer)
}

fn as_text<S: Serializer>(endpoint: &Option<Endpoint>, serializer: S) -> Result<S::Ok, S::Error> {
    endpoint.as_ref().map(ToString::to_string).serialize(serializer)
}

fn as_lossy_text<S: Serializer>(path: &Option<PathBuf>, serializer: S) -> Result<S::Ok, S::Error> {
    path.as_ref().map(|path| path.to_string_lossy()).serialize(serializer)
}
