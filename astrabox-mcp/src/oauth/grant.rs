//! Where tokens came from, and how a client talks to that provider.

use astrabox_core::net::HttpUrl;
use astrabox_egress::HttpError;
use astrabox_egress::internal::Client;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::Request;
use http::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE};
use serde::{Deserialize, Serialize};
use url::form_urlencoded::{Serializer, byte_serialize};

use super::answer::Answer;
use super::transport::exchange;

/// The fields of a form that an error must not repeat, though a provider's answer may.
const SECRET_FIELDS: [&str; 4] = ["code", "code_verifier", "refresh_token", "token"];

/// The provider and the client of a sign-in. It is kept with the tokens, so that a server that
/// later names another authorization server can't have the refresh token sent there.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Grant {
    pub token_endpoint: HttpUrl,
    pub revocation_endpoint: Option<HttpUrl>,
    /// The server that the tokens are for (RFC 8707). `None` if the provider refuses to be told.
    pub resource: Option<String>,
    pub client_id: String,
    pub client_secret: Option<String>,
    /// Whether the secret goes in the body, and not in a header.
    pub secret_in_body: bool,
}

impl Grant {
    /// Asks the token endpoint for tokens for this grant's server.
    pub(super) async fn request_tokens(
        &self,
        client: &Client,
        fields: &[(&str, &str)],
    ) -> Result<Answer, HttpError> {
        let mut fields = fields.to_vec();
        if let Some(resource) = &self.resource {
            fields.push(("resource", resource));
        }
        self.post(client, &self.token_endpoint, &fields).await
    }

    /// Posts a form as this client (RFC 6749, section 2.3.1).
    pub(super) async fn post(
        &self,
        client: &Client,
        url: &HttpUrl,
        fields: &[(&str, &str)],
    ) -> Result<Answer, HttpError> {
        let mut request = Request::post(url.as_str())
            .header(ACCEPT, "application/json")
            .header(CONTENT_TYPE, "application/x-www-form-urlencoded");
        let mut fields = fields.to_vec();
        match &self.client_secret {
            None => fields.push(("client_id", &self.client_id)),
            Some(secret) if self.secret_in_body => {
                fields.push(("client_id", &self.client_id));
                fields.push(("client_secret", secret));
            }
            Some(secret) => {
                let pair = format!("{}:{}", form_encoded(&self.client_id), form_encoded(secret));
                request = request.header(AUTHORIZATION, format!("Basic {}", STANDARD.encode(pair)));
            }
        }
        let form = Serializer::new(String::new()).extend_pairs(&fields).finish();
        let mut answer = Answer::read(&exchange(client, request, form).await?);
        let sent = fields.iter().filter(|(name, _)| SECRET_FIELDS.contains(name));
        for secret in sent.map(|(_, value)| *value).chain(self.client_secret.as_deref()) {
            answer.never_quote(secret);
        }
        Ok(answer)
    }
}

fn form_encoded(text: &str) -> String {
    byte_serialize(text.as_bytes()).collect()
}
