//! Catalog providers by name, for a deployment to choose one with a setting.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use astrabox_core::diagnostic::{Code, Diagnostic, Diagnostics, Pointer};
use astrabox_core::document::Document;
use astrabox_core::internal::suggest;
use astrabox_egress::Dialer;

use super::{BuiltinCatalog, Catalog};

/// Looks up one of the deployment's settings, as in its environment.
pub type SettingLookup<'a> = &'a dyn Fn(&str) -> Option<String>;

type Factory = dyn Fn(SettingLookup<'_>) -> Result<Arc<dyn Catalog>, Diagnostics> + Send + Sync;

/// The providers that a deployment may choose from.
///
/// - `none`: no catalog.
/// - `builtin`: a [`BuiltinCatalog`], filled from the file that `ASTRABOX_CATALOG_FILE` names.
/// - `litellm`, or an empty name: a `LiteLlmCatalog`, with the feature `litellm`. It needs the
///   settings `LITELLM_URL` and `LITELLM_API_KEY`, and takes `LITELLM_SECRET`.
pub struct Providers(BTreeMap<String, Box<Factory>>);

impl Default for Providers {
    fn default() -> Self {
        Self::with_dialer(Dialer::default())
    }
}

fn open_builtin(settings: SettingLookup<'_>) -> Result<Arc<dyn Catalog>, Diagnostics> {
    let Some(path) = settings("ASTRABOX_CATALOG_FILE") else {
        return Ok(Arc::new(BuiltinCatalog::default()));
    };
    let document = Document::from_file(&path)
        .map_err(|error| Diagnostic::unreadable_file(path.as_ref(), error))?;
    Ok(Arc::new(BuiltinCatalog::parse(&document)?))
}

impl fmt::Debug for Providers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.0.keys()).finish()
    }
}

impl Providers {
    /// The built-in providers, which connect through this dialer's proxy and trust its roots.
    #[cfg_attr(
        not(feature = "litellm"),
        expect(unused_variables, reason = "only LiteLLM is remote")
    )]
    pub fn with_dialer(dialer: Dialer) -> Self {
        let providers = Self(BTreeMap::new()).register("builtin", open_builtin);
        #[cfg(feature = "litellm")]
        let providers = providers.register("litellm", move |settings| {
            Ok(Arc::new(super::LiteLlmCatalog::from_settings(settings, dialer.clone())?))
        });
        providers
    }

    /// Adds a provider, in place of any of that name.
    pub fn register(
        mut self,
        name: &str,
        factory: impl Fn(SettingLookup<'_>) -> Result<Arc<dyn Catalog>, Diagnostics>
        + Send
        + Sync
        + 'static,
    ) -> Self {
        self.0.insert(name.to_owned(), Box::new(factory));
        self
    }

    /// The catalog of that name, for [`Builder::catalog`](crate::Builder::catalog). Call it at
    /// start-up, so that a name that isn't known stops the start.
    pub fn open(
        &self,
        name: &str,
        settings: SettingLookup<'_>,
    ) -> Result<Option<Arc<dyn Catalog>>, Diagnostics> {
        let name = match name.trim() {
            "none" => return Ok(None),
            "" => "litellm",
            name => name,
        };
        let factory = self.0.get(name).ok_or_else(|| self.unknown(name))?;
        factory(settings).map(Some)
    }

    fn unknown(&self, name: &str) -> Diagnostic {
        if name == "litellm" {
            let help = "turn on the feature `litellm`, or choose `builtin` or `none`";
            return misconfigured("the provider `litellm` isn't built in", help);
        }
        let help = suggest(name, self.0.keys().map(String::as_str).chain(["none"]));
        misconfigured(format!("there is no catalog provider `{name}`"), help)
    }
}

pub(super) fn misconfigured(message: impl Into<String>, help: impl Into<String>) -> Diagnostic {
    Diagnostic::error(Code::InvalidRequest, &Pointer::ROOT, message, help)
}
