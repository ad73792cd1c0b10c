//! Setting up an [`AstraBox`].

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use astrabox_core::audit::Audit;
use astrabox_core::program::{AgentProgram, Registry};
use astrabox_core::secret::{StaticVault, Vault};
use astrabox_egress::Dialer;
use astrabox_skills::Cache;
use astrabox_skills::internal::{Fetcher, Timeouts};

use crate::AstraBox;
use crate::catalog::Catalog;

/// Sets up an [`AstraBox`]. Every part has a default that works.
#[derive(Default)]
pub struct Builder {
    cache: Option<Cache>,
    local_root: Option<PathBuf>,
    timeouts: Timeouts,
    dialer: Dialer,
    programs: Registry,
    vault: Option<Arc<dyn Vault>>,
    catalog: Option<Arc<dyn Catalog>>,
    audit: Audit,
}

impl Builder {
    /// Keeps what is fetched in this directory, which processes may share. Without it the cache
    /// lasts as long as the [`AstraBox`].
    pub fn cache_dir(self, directory: impl AsRef<Path>) -> Self {
        self.cache(Cache::new(directory))
    }

    /// Like [`cache_dir`](Self::cache_dir), for a cache with settings of its own.
    pub fn cache(self, cache: Cache) -> Self {
        Self { cache: Some(cache), ..self }
    }

    /// Allows local sources inside this directory. Every Agent's author can read what is in it.
    pub fn local_root(self, root: impl Into<PathBuf>) -> Self {
        Self { local_root: Some(root.into()), ..self }
    }

    /// Sets how long a git server may be silent, and how long one repository may take in all. The
    /// defaults are 30 seconds and 5 minutes.
    pub fn fetch_timeouts(self, idle: Duration, total: Duration) -> Self {
        Self { timeouts: Timeouts { idle, total }, ..self }
    }

    /// Uses a dialer with another resolver, more roots or a proxy.
    pub fn dialer(self, dialer: Dialer) -> Self {
        Self { dialer, ..self }
    }

    /// Adds a program, in place of any with the same id.
    pub fn program(self, program: impl AgentProgram + 'static) -> Self {
        Self { programs: self.programs.with(program), ..self }
    }

    /// Takes secrets' rules and git credentials from this vault. The default is empty.
    pub fn vault(self, vault: Arc<dyn Vault>) -> Self {
        Self { vault: Some(vault), ..self }
    }

    /// Lets Agents select from this catalog. By default, or with `None`, there is none.
    pub fn catalog(self, catalog: Option<Arc<dyn Catalog>>) -> Self {
        Self { catalog, ..self }
    }

    /// Reports each save, fetch, apply and claim to this audit.
    pub fn audit(self, audit: Audit) -> Self {
        Self { audit, ..self }
    }

    /// Makes the [`AstraBox`]. Fails only if there is no cache and no temporary directory for one.
    pub fn build(self) -> io::Result<AstraBox> {
        let Self { cache, local_root, timeouts, dialer, programs, vault, catalog, audit } = self;
        let cache = match cache {
            Some(cache) => cache,
            None => Cache::temporary()?,
        };
        Ok(AstraBox {
            programs: Arc::new(programs),
            fetcher: Fetcher::new(dialer.clone(), cache, local_root, timeouts),
            dialer,
            vault: vault.unwrap_or_else(|| Arc::new(StaticVault::default())),
            catalog,
            audit,
        })
    }
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder")
            .field("cache", &self.cache)
            .field("local_root", &self.local_root)
            .field("programs", &self.programs)
            .finish_non_exhaustive()
    }
}
