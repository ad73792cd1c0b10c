//! A server's URL and headers, with its secrets filled in under their current rules.

use std::collections::BTreeMap;
use std::sync::Arc;

use astrabox_core::agent::{McpServer, Part, Remote, Template};
use astrabox_core::diagnostic::{Code, Diagnostic, Invalid};
use astrabox_core::internal::check_references;
use astrabox_core::net::{HttpUrl, PathPrefix};
use astrabox_core::secret::{
    ExposeSecret, Principal, RequestLine, Secret, SecretName, SecretString, Vault,
};
use astrabox_egress::inject::InjectError;
use astrabox_egress::internal::{Substitution, encode_for_url, substitute};
use http::{HeaderMap, HeaderName, HeaderValue, Method, Uri};

use super::{SentCredentials, UpstreamError};

/// Where a server's requests go, and with which headers.
pub(super) struct Destination {
    /// The scheme, host and port, which no request may leave.
    pub origin: HttpUrl,
    /// The URL and the headers as a sandbox would hold them, with a placeholder for each secret.
    uri: Uri,
    headers: HeaderMap,
    placeholders: BTreeMap<SecretName, String>,
    /// The path of the server's `credential_target_url`.
    only_under: Option<PathPrefix>,
    principal: Principal,
    vault: Arc<dyn Vault>,
}

/// Where one request goes, with the secrets filled in.
pub(super) struct Target {
    pub uri: Uri,
    pub headers: HeaderMap,
    /// The secrets as they were read, in the order of their names.
    secrets: Vec<Secret>,
}

impl Destination {
    /// Fails if a secret may not be sent to the server's host. `remote` holds no variable.
    pub(super) async fn new(
        server: &McpServer,
        remote: &Remote,
        vault: Arc<dyn Vault>,
    ) -> Result<Self, Diagnostic> {
        if let Some(problem) = check_references(server, &*vault).await.into_iter().next() {
            return Err(problem);
        }
        let principal = server.origin.principal();
        let invalid = |why: Invalid| why.at(Code::InvalidRequest, &server.origin.pointer);
        let placeholder = |name: &SecretName| (name.clone(), principal.placeholder(name));
        Ok(Self {
            origin: remote.url.origin().clone(),
            uri: uri_of(remote, &principal).map_err(invalid)?,
            headers: headers_of(remote, &principal).map_err(invalid)?,
            placeholders: server.secrets().map(|(_, name)| placeholder(name)).collect(),
            only_under: server.platform.credential_target_url.as_ref().map(PathPrefix::of),
            principal,
            vault,
        })
    }

    /// The URL and the headers for one request: the server's own URL, or a `link` that it gave.
    pub(super) async fn for_request(
        &self,
        method: &Method,
        link: Option<&str>,
        sent: &SentCredentials,
    ) -> Result<Target, UpstreamError> {
        let mut secrets = Vec::new();
        for name in self.placeholders.keys() {
            let secret = self.vault.secret(&self.principal, name).await;
            let secret = secret.map_err(|error| InjectError::Vault(name.clone(), error))?;
            let gone =
                || UpstreamError::CredentialUnavailable(format!("there is no secret `{name}`"));
            secrets.push(secret.ok_or_else(gone)?);
        }
        let mut substitutions = Vec::new();
        for ((name, placeholder), secret) in self.placeholders.iter().zip(&secrets) {
            let value = self.value_for(name, secret, method, &self.uri)?;
            sent.record(value, placeholder);
            substitutions.push(Substitution { name, placeholder, value });
        }
        let mut uri = self.uri.clone();
        let mut headers = self.headers.clone();
        substitute(&mut uri, &mut headers, &substitutions)?;
        let mut target = Target { uri, headers, secrets };

        if let Some(link) = link {
            // The link came in a scrubbed answer, and may repeat a credential of the URL.
            let mut link = link.to_owned();
            for (placeholder, value) in sent.scrubber().values() {
                link = link.replace(placeholder, &encode_for_url(value.expose_secret()));
            }
            self.follow(&mut target, method, &link)?;
        }
        Ok(target)
    }

    /// Moves a request to where a link of the server's leads, if its secrets may go there.
    pub(super) fn follow(
        &self,
        target: &mut Target,
        method: &Method,
        link: &str,
    ) -> Result<(), UpstreamError> {
        let url = target.uri.to_string().parse::<HttpUrl>().and_then(|from| from.join(link));
        let uri = url.ok().and_then(|url| within_origin(&url, &self.origin)).ok_or_else(|| {
            UpstreamError::unreachable("the server points to another origin, which is not followed")
        })?;
        for (name, secret) in self.placeholders.keys().zip(&target.secrets) {
            self.value_for(name, secret, method, &uri)?;
        }
        target.uri = uri;
        Ok(())
    }

    fn value_for<'a>(
        &self,
        name: &SecretName,
        secret: &'a Secret,
        method: &Method,
        uri: &Uri,
    ) -> Result<&'a SecretString, UpstreamError> {
        let host = &self.origin.endpoint().host;
        let request = RequestLine { method: method.as_str(), host, path: uri.path() };
        let is_under_target = self.only_under.as_ref().is_none_or(|path| path.covers(uri.path()));
        match secret.value_for(request) {
            Some(value) if is_under_target => Ok(value),
            _ => Err(self.not_allowed(name)),
        }
    }

    fn not_allowed(&self, name: &SecretName) -> UpstreamError {
        let host = &self.origin.endpoint().host;
        let why = format!("the secret `{name}` may not be sent to `{host}` in this request");
        UpstreamError::NotAllowed(why)
    }
}

fn uri_of(remote: &Remote, principal: &Principal) -> Result<Uri, Invalid> {
    let url = with_placeholders(remote.url.template(), principal)?.parse();
    let uri = url.ok().and_then(|url| within_origin(&url, remote.url.origin()));
    uri.ok_or_else(|| unusable("a part of the URL"))
}

fn headers_of(remote: &Remote, principal: &Principal) -> Result<HeaderMap, Invalid> {
    let mut headers = HeaderMap::new();
    for (name, value) in &remote.headers {
        let value = sensitive_header(with_placeholders(value, principal)?);
        headers.insert(
            HeaderName::try_from(name).map_err(|_| unusable("a header's name"))?,
            value.ok_or_else(|| unusable(&format!("a part of `{name}`")))?,
        );
    }
    Ok(headers)
}

fn with_placeholders(template: &Template, principal: &Principal) -> Result<String, Invalid> {
    template.render(|part| match part {
        Part::Text(text) => Ok(text.clone()),
        Part::Secret(name) => Ok(principal.placeholder(name)),
        Part::Variable(variable) => Err(unusable(&format!("the variable `{}`", variable.name))),
    })
}

fn within_origin(url: &HttpUrl, origin: &HttpUrl) -> Option<Uri> {
    if url.same_origin(origin) { url.as_str().parse().ok() } else { None }
}

/// A header's value that `Debug` doesn't show. `None` if the text can't be one.
pub(super) fn sensitive_header(text: String) -> Option<HeaderValue> {
    let mut value = HeaderValue::try_from(text).ok()?;
    value.set_sensitive(true);
    Some(value)
}

fn unusable(what: &str) -> Invalid {
    let message = format!("{what} is empty, or can't stand where the server's definition puts it");
    Invalid::new(message, "correct the definition")
}
