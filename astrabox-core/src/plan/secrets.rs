//! Checks each reference to a secret against the vault's rules. No value is read here.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use super::model::{self, ChosenModel};
use crate::agent::{McpServer, OriginKind, Part, Template, Transport, UrlTemplate};
use crate::diagnostic::{BackendError, Code, Diagnostic, Diagnostics, Pointer};
use crate::net::{HttpUrl, PathPrefix};
use crate::secret::vault::vault_failed;
use crate::secret::{Injection, Principal, RequestLine, SecretName, SecretRule, Vault};

/// One place where an Agent refers to a secret.
#[derive(Debug)]
pub(super) struct Reference<'a> {
    /// `None` for a variable of the Agent's `env`, and for the model's key.
    pub server: Option<&'a McpServer>,
    /// For the model's key, where it is sent.
    pub model_url: Option<&'a HttpUrl>,
    pub at: Pointer,
    pub principal: Principal,
    pub name: &'a SecretName,
}

/// Asks the vault once for each secret's rule.
pub(super) struct Rules<'a> {
    vault: &'a dyn Vault,
    answers: BTreeMap<(SecretName, Principal), Result<Option<SecretRule>, BackendError>>,
}

/// Refuses each secret of a server that its principal doesn't have, or that may not be sent to its
/// URL.
pub async fn check_references(server: &McpServer, vault: &dyn Vault) -> Diagnostics {
    let mut rules = Rules::new(vault);
    let mut problems = Diagnostics::new();
    for reference in Reference::all_in(server) {
        problems.keep(rules.check(&reference).await);
    }
    problems
}

impl<'a> Reference<'a> {
    pub(super) fn all_in(server: &'a McpServer) -> Vec<Self> {
        let reference = |(at, name)| Self {
            server: Some(server),
            model_url: None,
            at,
            principal: server.origin.principal(),
            name,
        };
        server.secrets().map(reference).collect()
    }

    pub(super) fn all_in_env(env: &'a BTreeMap<String, Template>, caller: &str) -> Vec<Self> {
        let mut references = Vec::new();
        for (variable, value) in env {
            references.extend(value.secrets().map(|name| Self {
                server: None,
                model_url: None,
                at: Pointer::ROOT.join("env").join(variable),
                principal: Principal::Caller(caller.to_owned()),
                name,
            }));
        }
        references
    }

    pub(super) fn all_in_model(model: &'a ChosenModel, caller: &str) -> Vec<Self> {
        let reference = |name| Self {
            server: None,
            model_url: model.urls.first(),
            at: model::pointer().join("key"),
            principal: Principal::Caller(caller.to_owned()),
            name,
        };
        model.key.iter().flat_map(Template::secrets).map(reference).collect()
    }

    /// The one URL that the secret is sent to, as far as it is known. A command may send it to any.
    pub(super) fn destination(&self) -> Option<HttpUrl> {
        let of_server = self.remote_url().map(|url| known_start(url, &self.principal, &[]));
        of_server.or_else(|| self.model_url.cloned())
    }

    /// The URL of the remote server that the secret is for, if it is for one.
    pub(super) fn remote_url(&self) -> Option<&'a UrlTemplate> {
        Some(&self.server?.transport.remote()?.url)
    }

    /// For a catalog's server, the URL that its secret is kept under.
    pub(super) fn only_under(&self, injections: &[Injection]) -> Option<HttpUrl> {
        let server = self.server?;
        if !matches!(server.origin.kind, OriginKind::Catalog | OriginKind::Workspace) {
            return None;
        }
        if let Some(target) = &server.platform.credential_target_url {
            return Some(target.clone());
        }
        Some(known_start(self.remote_url()?, &self.principal, injections))
    }

    pub(super) fn refusal(&self, message: String, help: impl Into<String>) -> Diagnostic {
        Diagnostic::error(Code::SecretHostRefused, &self.at, message, help)
    }

    /// Whether the secret is one of these, and may be sent where it is referred to.
    pub(super) fn is_allowed_by(&self, injections: &[Injection]) -> bool {
        let is_same = |injection: &&Injection| {
            injection.secret == *self.name && injection.principal == self.principal
        };
        injections
            .iter()
            .find(is_same)
            .is_some_and(|injection| self.check_url(&injection.rule).is_ok())
    }

    /// Refuses a model or a remote server that the rule, or its own `credential_target_url`,
    /// doesn't cover.
    fn check_url(&self, rule: &SecretRule) -> Result<(), Diagnostic> {
        let Some(url) = self.destination() else { return Ok(()) };
        let name = self.name;
        let host = &url.endpoint().host;
        let path = url.as_url().path();
        if !rule.covers(host) {
            let help = format!("add `{host}` to the secret's hosts in the vault");
            return Err(
                self.refusal(format!("the secret `{name}` may not be sent to `{host}`"), help)
            );
        }
        let is_sse =
            self.server.is_some_and(|server| matches!(server.transport, Transport::Sse(_)));
        let method = if is_sse { "GET" } else { "POST" };
        if !rule.allows(RequestLine { method, host, path }) {
            let message = format!("the secret `{name}` may not be sent in a {method} to this path");
            return Err(
                self.refusal(message, "widen the secret's `paths` or `methods` in the vault")
            );
        }
        if let Some(server) = self.server
            && let Some(target) = &server.platform.credential_target_url
            && !(target.same_origin(&url) && PathPrefix::of(target).covers(path))
        {
            let message = format!(
                "the server's URL is not under its `credential_target_url`, so the secret \
                         `{name}` is never sent to it"
            );
            return Err(self.refusal(message, "have an administrator correct the catalog's entry"));
        }
        Ok(())
    }
}

impl<'a> Rules<'a> {
    pub(super) fn new(vault: &'a dyn Vault) -> Self {
        Self { vault, answers: BTreeMap::new() }
    }

    /// The rule of a secret that may be used where it is referred to.
    pub(super) async fn check(
        &mut self,
        reference: &Reference<'_>,
    ) -> Result<&SecretRule, Diagnostic> {
        let Reference { at, principal, name, .. } = reference;
        let answer = match self.answers.entry(((*name).clone(), principal.clone())) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(unknown) => unknown.insert(self.vault.rule(principal, name).await),
        };
        let Some(rule) = answer.as_ref().map_err(|error| vault_failed(error, at))? else {
            let message = format!("there is no secret `{name}` that you may manage");
            let help = "check its name, and that a vault with this secret is in use";
            return Err(Diagnostic::error(Code::SecretRefused, at, message, help));
        };
        reference.check_url(rule)?;
        Ok(rule)
    }
}

/// A server's URL as a sandbox sends it, without its query. If its path has a variable, the URL
/// ends at the slash before that.
fn known_start(url: &UrlTemplate, principal: &Principal, injections: &[Injection]) -> HttpUrl {
    let whole = url.template().with_placeholders(principal, injections);
    let text = match whole.parts().first() {
        Some(Part::Text(text)) => text.as_str(),
        _ => "",
    };
    let start = match text.split_once('?') {
        Some((before_query, _)) => before_query,
        None if whole.as_literal().is_some() => text,
        None => text.trim_end_matches(|c| c != '/'),
    };
    start.parse().unwrap_or_else(|_| url.origin().clone())
}
