//! An event as one line for people. Names that others chose have their control characters escaped.

use std::fmt::{self, Display, Formatter};

use super::{Activity, CallOutcome, Decision, Event, FetchedFrom, SaveKind};
use crate::diagnostic::{Code, Printable};

impl Display for Event {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        Printable(&Line(&self.activity).to_string()).fmt(f)
    }
}

struct Line<'a>(&'a Activity);

impl Display for Line<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self.0 {
            Activity::Save { agent, change, version, error } => {
                let what = match change {
                    SaveKind::Edit => "saving",
                    SaveKind::Update => "updating",
                    SaveKind::Pin => "pinning",
                    SaveKind::Delete => "deleting",
                };
                write!(f, "{what} `{agent}`: ")?;
                ending(f, *error, format_args!("version {}", version.unwrap_or_default()))
            }
            Activity::Fetch { source, from, elapsed, error, .. } => {
                let from = match from {
                    Some(FetchedFrom::Cache) => "the cache",
                    Some(FetchedFrom::SharedStore) => "the shared store",
                    Some(FetchedFrom::Local) => "the local root",
                    Some(FetchedFrom::Host) | None => "its host",
                };
                write!(f, "fetching {source} took {elapsed:.1?}: ")?;
                ending(f, *error, format_args!("from {from}"))
            }
            Activity::Apply { program, home, changes, elapsed, error, .. } => {
                let home = home.as_ref().map_or("a tar".into(), |home| home.to_string_lossy());
                write!(f, "writing {home} for {program} took {elapsed:.1?}: ")?;
                ending(f, *error, format_args!("{changes} changed"))
            }
            Activity::Claim { key, warm, elapsed, error } => {
                write!(f, "claiming `{key}` took {elapsed:.1?}: ")?;
                ending(f, *error, if *warm { "warm" } else { "cold" })
            }
            Activity::Call { server, method, tool, outcome, elapsed, .. } => {
                let tool = tool.as_ref().map(|tool| format!(" `{tool}`")).unwrap_or_default();
                write!(f, "{method}{tool} at `{server}` took {elapsed:.1?}: {outcome}")
            }
            Activity::Egress { endpoint, decision, count } => {
                let host =
                    endpoint.as_ref().map_or_else(|| "a request".to_owned(), ToString::to_string);
                write_decision(f, decision, &host)?;
                if *count > 1 { write!(f, " ({count} times)") } else { Ok(()) }
            }
        }
    }
}

fn ending(f: &mut Formatter<'_>, error: Option<Code>, success: impl Display) -> fmt::Result {
    match error {
        Some(code) => write!(f, "failed with {code}"),
        None => success.fmt(f),
    }
}

fn write_decision(f: &mut Formatter<'_>, decision: &Decision, host: &str) -> fmt::Result {
    match decision {
        Decision::Tunnelled => write!(f, "tunnelled {host}"),
        Decision::Forwarded { secrets, withheld, repository } => {
            write!(f, "forwarded to {host}")?;
            for name in secrets {
                write!(f, ", with the secret `{name}`")?;
            }
            for name in withheld {
                write!(f, ", without the secret `{name}`")?;
            }
            match repository {
                Some(url) => write!(f, ", with the credential for {url}"),
                None => Ok(()),
            }
        }
        Decision::Refused { reason } => write!(f, "refused {host}: {reason}"),
        Decision::Failed { reason } => write!(f, "failed with {host}: {reason}"),
        Decision::Omitted => f.write_str("other decisions"),
    }
}

impl Display for CallOutcome {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Succeeded => f.write_str("succeeded"),
            Self::ToolError => f.write_str("the tool reports an error"),
            Self::ProtocolError { code: Some(code) } => {
                write!(f, "the server gave the error {code}")
            }
            Self::ProtocolError { code: None } => f.write_str("the server gave an error"),
            Self::HttpError { status } => write!(f, "the server answered {status}"),
            Self::Refused { reason } => write!(f, "refused: {reason}"),
            Self::Failed { reason } => write!(f, "failed: {reason}"),
            Self::TimedOut => f.write_str("timed out"),
            Self::Unanswered => f.write_str("unanswered"),
        }
    }
}
