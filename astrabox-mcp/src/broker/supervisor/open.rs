//! Opening a connection, over whichever transport and revision the server has.

use astrabox_core::agent::{Part, Remote, Transport};
use astrabox_core::detect;
use astrabox_core::diagnostic::Diagnostic;
use astrabox_egress::internal::Client;

use super::Supervisor;
use crate::broker::session::{Lifecycle, OpenSession, RequestError, Session, message_limit};
use crate::broker::{BrokerServer, Health, child};
use crate::upstream::{HttpServer, SseServer, Upstream, UpstreamError};

impl Supervisor {
    /// Tries the revisions with a handshake first, since many servers end at any other first
    /// message. If the server declines that, it may be newer, or older.
    pub(super) async fn connect(&self) -> Result<OpenSession, Health> {
        let transport = self.with_variables().map_err(Health::Failed)?;
        self.record_credentials(&transport);
        let first = match self.open(&transport, Lifecycle::Handshake).await {
            Ok(opened) => return Ok(opened),
            Err(error) => error,
        };
        let mut others = Vec::new();
        if let RequestError::Refused(refusal) = &first
            && !refusal.is_temporary()
            && !matches!(transport, Transport::Sse(_))
        {
            others.push((transport.clone(), Lifecycle::Stateless));
            if let Transport::Http(remote) = transport
                && refusal.suggests_sse()
            {
                others.push((Transport::Sse(remote), Lifecycle::Handshake));
            }
        }
        for (transport, lifecycle) in others {
            match self.open(&transport, lifecycle).await.map_err(|error| Health::from(&error)) {
                // The first failure says most about a server that takes none of them.
                Err(Health::Failed(_)) => {}
                outcome => return outcome,
            }
        }
        Err(Health::from(&first))
    }

    async fn open(
        &self,
        transport: &Transport,
        lifecycle: Lifecycle,
    ) -> Result<OpenSession, RequestError> {
        let limit = message_limit();
        let upstream = match transport {
            Transport::Stdio(stdio) => {
                Upstream::Stdio(child::spawn(stdio, &self.settings, limit.clone())?)
            }
            Transport::Http(remote) => Upstream::Http(self.remote(remote).await?),
            Transport::Sse(remote) => {
                Upstream::Sse(SseServer::new(self.remote(remote).await?, limit.clone()))
            }
        };
        Session::open(upstream, limit, lifecycle).await
    }

    async fn remote(&self, remote: &Remote) -> Result<HttpServer, UpstreamError> {
        let BrokerServer { server, policy, credential, .. } = &self.config;
        let unusable =
            |problem: Diagnostic| UpstreamError::CredentialUnavailable(problem.message.clone());
        let client = Client::new(self.settings.dialer.clone(), policy.for_server(server));
        let vault = self.settings.vault.clone();
        let http = HttpServer::new(server, remote.clone(), client, vault, self.sent.clone())
            .await
            .map_err(unusable)?;
        http.set_credential(credential.clone(), &server.origin.pointer).map_err(unusable)?;
        Ok(http)
    }

    /// The server's definition with its variables filled in, as text that is never read again.
    fn with_variables(&self) -> Result<Transport, String> {
        let mut unset = None;
        let filled = self.config.server.transport.map_values(|value| {
            let parts = value.parts().iter().map(|part| {
                let Part::Variable(variable) = part else { return part.clone() };
                let text = variable.value(&|name| self.settings.variable(name));
                if text.is_none() {
                    unset.get_or_insert_with(|| variable.name.clone());
                }
                Part::Text(text.unwrap_or_default())
            });
            parts.collect()
        });
        unset.map_or(Ok(filled), |name| Err(format!("the variable `{name}` is not set")))
    }

    /// Has the credentials that the definition itself holds taken out of what the server says:
    /// those typed into it, and those of the variables that it uses.
    fn record_credentials(&self, filled: &Transport) {
        let mut credentials: Vec<String> =
            filled.typed_credentials().map(|(_, text)| text).collect();
        for (_, value) in self.config.server.transport.values() {
            for variable in value.variables() {
                let text = self.settings.variable(&variable.name).unwrap_or_default();
                let found = detect::in_setting(&variable.name, &text);
                credentials.extend(found.into_iter().map(|range| text[range].to_owned()));
            }
        }
        for (index, credential) in credentials.into_iter().enumerate() {
            self.sent.record(&credential.into(), &format!("astrabox-secret-{index:04}"));
        }
    }
}
