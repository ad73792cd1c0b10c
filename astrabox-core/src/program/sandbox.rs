//! What a program needs of its sandbox, beyond files.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use crate::agent::ServerName;
use crate::links::Mount;
use crate::net::{Ecosystem, Endpoint};
use crate::secret::{GitGrant, Injection};

/// What the embedder must do in and around the sandbox. AstraBox runs nothing itself.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct SandboxSetup {
    /// Environment variables to set for the program and for the commands.
    pub variables: BTreeMap<String, String>,
    /// The variables that servers refer to and that nothing sets, each with those servers. The
    /// Agent's `env` can set them, or the embedder.
    pub unset_variables: BTreeMap<String, BTreeSet<ServerName>>,
    /// Directories to mount read-only, for a home that is linked to a store.
    pub mounts: Vec<Mount>,
    /// Argument lists to run, in order, before the program starts.
    pub commands: Vec<Vec<String>>,
    /// Rules for the egress proxy, which puts secrets in the place of their placeholders.
    pub injections: Vec<Injection>,
    /// The repositories that the egress proxy adds a git credential for.
    pub repositories: Vec<GitGrant>,
    /// Switches that are the embedder's to set, such as tool approval and folder trust.
    pub notices: Vec<String>,
}

/// Something that the program itself downloads.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Need {
    /// A download from this host.
    Host(Endpoint),
    /// A download from the deployment's package registry.
    Registry(Ecosystem),
    /// Such a download, if another one turns out to have dependencies.
    PerhapsRegistry(Ecosystem),
}
