//! The entry of the fuzz target for plugins.

use astrabox_core::agent::Plugin;
use astrabox_core::audit::FetchedFrom;
use astrabox_core::diagnostic::{Diagnostics, Invalid, Pointer};
use astrabox_core::files::{File, FileTree, RelPath};
use astrabox_core::internal::{SourceRequest, Want};

use super::manifest::MANIFESTS;
use super::read_plugins;
use crate::fetched::Fetched;
use crate::marketplace::Consultation;

/// Reads a plugin whose manifest, servers, marketplace and parts are these bytes, cut at NULs. The
/// first byte picks the kind of manifest.
pub fn fuzz_manifests(bytes: &[u8]) -> Result<Vec<Plugin>, Invalid> {
    let Some((first, contents)) = bytes.split_first() else { return Ok(Vec::new()) };
    let (_, manifest) = MANIFESTS[usize::from(*first) % MANIFESTS.len()];
    let paths = [
        manifest,
        ".mcp.json",
        ".claude-plugin/marketplace.json",
        "commands/a.md",
        "skills/a/SKILL.md",
        "agents/a.md",
        "hooks/hooks.json",
        "commands/a.toml",
        "GEMINI.md",
    ];
    let mut files = FileTree::default();
    for (path, content) in paths.into_iter().zip(contents.split(|byte| *byte == 0)) {
        files.insert(path.parse()?, File::new(content));
    }
    let request = SourceRequest::new("./p".parse()?, Want::Plugins, &Pointer::ROOT);
    let mut fetched = Fetched {
        credential: None,
        request,
        files,
        roots: vec![RelPath::ROOT],
        hidden: Vec::new(),
        skipped: Vec::new(),
        plugins: Vec::new(),
        locked: None,
        hops: Vec::new(),
        from: FetchedFrom::Local,
        budget: Default::default(),
    };
    fetched.plugins = Consultation::default().plugins_in(&fetched).unwrap_or_default();
    Ok(read_plugins(&fetched, None, &mut Diagnostics::new()))
}
