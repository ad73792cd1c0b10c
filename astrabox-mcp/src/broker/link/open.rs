//! Opening a connection, over whichever transport and revision the server has.

use std::time::Duration;

use astrabox_core::{Part, Remote, Template, Transport};
use astrabox_egress::Client;
use rmcp::model::ProtocolVersion;
use rmcp::service::{ClientLifecycleMode, ClientServiceExt};
use rmcp::transport::async_rw::AsyncRwTransport;
use rmcp::transport::streamable_http_client::{
    StreamableHttpClientTransport, StreamableHttpClientTransportConfig,
};

use super::{Link, Listener, Running, cause};
use crate::broker::http::{Http, LegacySse, MESSAGE_BYTES};
use crate::broker::{BrokerServer, Health, child};
use crate::upstream::Upstream;

impl Link {
    /// Tries the revisions with a handshake first, since many servers end at any other first message.
    pub(super) async fn connect(&self, listener: &Listener) -> Result<Running, Health> {
        let stateless = ClientLifecycleMode::Discover {
            preferred_versions: vec![ProtocolVersion::V_2026_07_28],
        };
        match self.open(listener, ClientLifecycleMode::Initialize).await {
            Err((first, true)) => self
                .open(listener, stateless)
                .await
                .map_err(|(second, _)| if second == Health::NeedsSignIn { second } else { first }),
            outcome => outcome.map_err(|(health, _)| health),
        }
    }

    /// A failure comes with whether the server answered, and so may speak another revision.
    async fn open(
        &self,
        listener: &Listener,
        mode: ClientLifecycleMode,
    ) -> Result<Running, (Health, bool)> {
        let (listener, failed) = (listener.clone(), |why: String| (Health::Failed(why), false));
        let remote = match &self.config.server.transport {
            Transport::Http(remote) | Transport::Sse(remote) => remote,
            Transport::Stdio(stdio) => {
                let (mut child, output, input) =
                    child::spawn(stdio, &self.settings).map_err(failed)?;
                let transport =
                    AsyncRwTransport::new_client(output, input).with_max_line_length(MESSAGE_BYTES);
                return match listener.serve_with_lifecycle(transport, mode).await {
                    Ok(service) => Ok((service, Some(child), None)),
                    Err(error @ rmcp::service::ClientInitializeError::JsonRpcError(_)) => {
                        Err((Health::Failed(error.to_string()), true))
                    }
                    Err(error) => {
                        match tokio::time::timeout(Duration::from_millis(200), child.process.wait())
                            .await
                        {
                            Ok(Ok(status)) => {
                                Err(failed(format!("it ended with {status} before it answered")))
                            }
                            _ => Err(failed(error.to_string())),
                        }
                    }
                };
            }
        };
        let BrokerServer { server, policy, credential, .. } = &self.config;
        let (remote, client) = (
            self.with_variables(remote).map_err(failed)?,
            Client::new(self.settings.dialer.clone(), policy.for_server(server)),
        );
        let upstream =
            Upstream::new(server, remote, client, self.settings.vault.clone(), credential.clone())
                .await;
        let http = Http::new(upstream.map_err(|problem| failed(problem.message.clone()))?);
        let service = if matches!(server.transport, Transport::Sse(_)) {
            listener
                .serve_with_lifecycle(
                    LegacySse::connect(http.clone())
                        .await
                        .map_err(|error| (error.into(), false))?,
                    mode,
                )
                .await
        } else {
            // The upstream knows the URL, which may hold a secret and so is kept out of rmcp's logs.
            let config = StreamableHttpClientTransportConfig::with_uri(server.name.as_str());
            listener
                .serve_with_lifecycle(
                    StreamableHttpClientTransport::with_client(http.clone(), config),
                    mode,
                )
                .await
        };
        let service = service.map_err(|error| {
            http.failure()
                .map_or_else(|| (Health::Failed(cause(&error)), true), |why| (why.into(), false))
        })?;
        Ok((service, None, Some(http)))
    }

    /// The URL and the headers with their variables filled in, as text that is never read again.
    fn with_variables(&self, remote: &Remote) -> Result<Remote, String> {
        let fill = |template: &Template| {
            let parts = template.parts().iter().map(|part| match part {
                Part::Variable(_) => Template::from_iter([part.clone()])
                    .expand(&|name| self.settings.variable(name))
                    .map(Part::Text),
                _ => Ok(part.clone()),
            });
            parts
                .collect::<Result<Template, _>>()
                .map_err(|unset| format!("the variable `{}` is not set", unset.name))
        };
        let headers = remote
            .headers
            .iter()
            .map(|(name, value)| Ok((name.clone(), fill(value)?)))
            .collect::<Result<_, String>>()?;
        Ok(Remote { url: remote.url.with_template(fill(remote.url.template())?), headers })
    }
}
