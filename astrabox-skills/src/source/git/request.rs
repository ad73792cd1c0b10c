//! What is asked of a git server (gitprotocol-v2, gitprotocol-pack).

use bytes::Bytes;
use git2::Oid;

use super::Earlier;
use super::packet_line::{DELIMITER, FLUSH, encode};
use super::reply::Advertisement;

/// A version of git's protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Version {
    /// Versions 0 and 1, which differ only in one line of the advertisement.
    Original,
    Two,
}

pub(super) enum GitRequest {
    /// Asks what the server offers.
    Discovery,
    /// A message for `git-upload-pack`.
    Command { version: Version, body: Bytes },
}

/// How much to ask for, from least to most.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Depth {
    /// Some trees with all that is in them, and some blobs.
    Objects,
    /// A commit, with the trees that an earlier one lacks and perhaps such blobs. Only for version
    /// 2.
    Changes(Earlier),
    /// A commit and its trees, without any blob.
    Trees,
    /// A whole commit, without its parents.
    Commit,
    /// Commits with all that came before them.
    History,
}

impl GitRequest {
    /// Lists the refs whose names start with one of these. Only version 2 has this.
    pub(super) fn list_refs<'a>(prefixes: impl Iterator<Item = &'a String>) -> Self {
        let mut arguments: Vec<String> =
            prefixes.map(|prefix| format!("ref-prefix {prefix}")).collect();
        arguments.push("peel".to_owned());
        Self::command("ls-refs", &arguments)
    }

    /// Asks for a pack. A server that is not yet known is assumed to offer all that git does.
    pub(super) fn fetch(wants: &[Oid], depth: Depth, server: Option<&Advertisement>) -> Self {
        let mut arguments: Vec<String> = wants.iter().map(|id| format!("want {id}")).collect();
        let can_be_shallow = server.is_none_or(|server| server.offers("shallow"));
        if can_be_shallow && matches!(depth, Depth::Changes(_) | Depth::Trees | Depth::Commit) {
            arguments.push("deepen 1".to_owned());
        }
        match depth {
            Depth::Trees => arguments.push("filter blob:none".to_owned()),
            Depth::Changes(Earlier { root, wants_many_files }) => {
                let blobs = if wants_many_files { "limit=262144" } else { "none" };
                // Told of the commit, git would leave its objects out only in a thin pack, whose
                // deltas may build on files that we never took.
                arguments.extend([format!("filter blob:{blobs}"), format!("have {root}")]);
            }
            Depth::Objects | Depth::Commit | Depth::History => {}
        }
        if let Some(server) = server
            && server.version == Version::Original
        {
            return Self::original_fetch(arguments, server);
        }
        arguments.extend(["ofs-delta", "no-progress", "done"].map(str::to_owned));
        Self::command("fetch", &arguments)
    }

    /// Before version 2, the client names its capabilities after the first `want`. Some servers
    /// demand `multi_ack` or `thin-pack`, which change nothing for a client that has no objects.
    fn original_fetch(mut arguments: Vec<String>, server: &Advertisement) -> Self {
        const FEATURES: [&str; 8] = [
            "multi_ack",
            "multi_ack_detailed",
            "thin-pack",
            "side-band-64k",
            "ofs-delta",
            "no-progress",
            "shallow",
            "filter",
        ];
        let only_narrow_band = server.offers("side-band") && !server.offers("side-band-64k");
        let offered = FEATURES.into_iter().filter(|feature| server.offers(feature));
        if let Some(first_want) = arguments.first_mut() {
            for feature in offered.chain(only_narrow_band.then_some("side-band")) {
                *first_want += &format!(" {feature}");
            }
        }
        let body = lines(&arguments) + FLUSH + &encode("done");
        Self::Command { version: Version::Original, body: body.into() }
    }

    fn command(name: &str, arguments: &[String]) -> Self {
        let body = encode(&format!("command={name}")) + DELIMITER + &lines(arguments) + FLUSH;
        Self::Command { version: Version::Two, body: body.into() }
    }
}

fn lines(texts: &[String]) -> String {
    texts.iter().map(|text| encode(text)).collect()
}
